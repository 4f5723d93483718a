"""The GEMM shapes of a transformer's layers, from a Hugging Face configuration or the name of a well-known model."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilemark.suite.errors import UsageError, known

_LARGEST_CONFIG_BYTES = 16 * 2**20
# A configuration does not say whether its feed-forward layer has a gate. Gemma aside, its activation tells.
_GATED = ("silu", "swish", "swiglu", "geglu")
_UNGATED = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "relu", "relu2", "xielu")


def _config(hidden: int, heads: int, kv_heads: int, inner: int, experts: int = 0, top: int = 0) -> dict[str, int]:
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128}
    return sizes | {"intermediate_size": inner, "num_experts": experts, "num_experts_per_tok": top}


MODELS: dict[str, Mapping[str, int]] = {
    "llama-3-8b": _config(4096, 32, 8, 14336),
    "llama-3-70b": _config(8192, 64, 8, 28672),
    "llama-3.1-405b": _config(16384, 128, 8, 53248),
    "qwen3-8b": _config(4096, 32, 8, 12288),
    "qwen3-32b": _config(5120, 64, 8, 25600),
    "qwen3-30b-a3b": _config(2048, 32, 4, 768, 128, 8),
    "qwen3-235b-a22b": _config(4096, 64, 4, 1536, 128, 8),
    "mixtral-8x7b": _config(4096, 32, 8, 14336, 8, 2),
    "mixtral-8x22b": _config(6144, 48, 8, 16384, 8, 2),
    "gpt-oss-20b": _config(2880, 64, 8, 2880, 32, 4) | {"head_dim": 64},
    "gpt-oss-120b": _config(2880, 64, 8, 2880, 128, 4) | {"head_dim": 64},
    "deepseek-v3": _config(7168, 128, 128, 18432, 256, 8)
    | {"moe_intermediate_size": 2048, "first_k_dense_replace": 3, "q_lora_rank": 1536, "kv_lora_rank": 512}
    | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
}


@dataclass(frozen=True)
class Layer:
    """One rank's (N, K) weights. A routed expert's layer has the model's `experts`, of which a token takes `top_k`."""

    name: str
    n: int
    k: int
    experts: int = 0
    top_k: int = 0


@dataclass(frozen=True)
class Model:
    """`origin` is what the user typed, for messages; `name` goes into the rows."""

    name: str
    origin: str
    config: Mapping[str, Any]

    def size(self, *keys: str, default: int | None = None) -> int:
        """The first of these keys that is set. Configurations write an unused one as null or 0."""
        for key in keys:
            value = self.config.get(key)
            if value is not None and (type(value) not in (int, float) or not 0 <= value < 2**31 or value % 1):
                raise UsageError(f"{self.origin}: {key} must be a positive whole number, not {json.dumps(value):.40}")
            if value:
                return int(value)
        if default is None:
            raise UsageError(f"{self.origin}: {keys[0]} is missing or 0; expected a transformer's config.json")
        return default

    def share(self, what: str, total: int, tp: int) -> int:
        if total % tp:
            raise UsageError(f"--tp {tp} does not divide the {total} {what} of {self.origin}")
        return total // tp


def _letters_and_digits(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def load_model(name: str) -> Model:
    """Take a built-in name in any case and punctuation, a config.json, or a folder that holds one."""
    for built_in, config in MODELS.items():
        if _letters_and_digits(built_in) == _letters_and_digits(name) and "/" not in name:
            return Model(built_in, built_in, config)
    try:
        path = Path(name).expanduser()
        path = path / "config.json" if path.is_dir() else path
        with path.open("rb") as file:
            text = file.read(_LARGEST_CONFIG_BYTES + 1)
        if len(text) > _LARGEST_CONFIG_BYTES:
            raise UsageError(f"{name}: a config.json may have at most {_LARGEST_CONFIG_BYTES // 2**20} MiB")
        loaded = json.loads(text)
    except FileNotFoundError:
        raise UsageError(f"--model {name}: expected a config.json or one of {', '.join(MODELS)}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{name}: cannot be read as JSON: {error}") from None
    if isinstance(loaded, dict):
        # A multimodal model keeps its language model apart.
        loaded = loaded.get("text_config") or loaded
    if not isinstance(loaded, dict):
        raise UsageError(f"{name}: expected a JSON object, such as a transformer's config.json")
    return Model(path.absolute().parent.name if path.name == "config.json" else path.stem, name, loaded)


def _attention(model: Model, tp: int) -> Iterator[Layer]:
    hidden, all_heads = model.size("hidden_size"), model.size("num_attention_heads")
    heads = model.share("attention heads", all_heads, tp)
    if latent := model.size("kv_lora_rank", default=0):
        plain, rotary, value = (model.size(f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
        if query_latent := model.size("q_lora_rank", default=0):
            yield Layer("q_a_kv_a", query_latent + latent + rotary, hidden)
        yield Layer("kv_a", latent + rotary, hidden)
        yield Layer("q_b" if query_latent else "q", heads * (plain + rotary), query_latent or hidden)
        yield Layer("kv_b", heads * (plain + value), latent)
    else:
        value = model.size("head_dim", default=hidden // all_heads)
        kv_heads = model.size("num_key_value_heads", default=1 if model.config.get("multi_query") else all_heads)
        # With more ranks than KV heads, each rank holds a copy of one.
        own = 1 if tp % kv_heads == 0 else model.share("KV heads", kv_heads, tp)
        yield Layer("qkv", (heads + 2 * own) * value, hidden)
    yield Layer("o", hidden, heads * value)


def _feed_forward(model: Model, tp: int, prefix: str, inner: int, *routing: int) -> Iterator[Layer]:
    hidden, own = model.size("hidden_size"), model.share("feed-forward channels", inner, tp)
    activation = str(model.config.get("hidden_act") or "silu").strip().lower()
    known(activation, _GATED + _UNGATED, f"hidden_act in {model.origin}:")
    gated = activation in _GATED or "gemma" in str(model.config.get("model_type"))
    yield Layer(prefix + ("gate_up" if gated else "up"), own * (1 + gated), hidden, *routing)
    yield Layer(prefix + "down", hidden, own, *routing)


def is_allreduced(layer: str) -> bool:
    """Whether tensor parallelism splits a layer's K, so that the ranks' outputs have to be summed."""
    return layer == "o" or layer.endswith("down")


def layers(model: Model, tp: int) -> Iterator[Layer]:
    """Each distinct linear layer of a model, at a tensor-parallel size."""
    yield from _attention(model, tp)
    experts = model.size("n_routed_experts", "num_local_experts", "num_experts", default=0)
    sparse_step = model.size("decoder_sparse_step", "interleave_moe_layer_step", default=1)
    some_dense = model.size("first_k_dense_replace", default=0) or model.config.get("mlp_only_layers")
    if not experts or some_dense or sparse_step > 1:
        yield from _feed_forward(
            model, tp, "", model.size("intermediate_size_mlp", default=0) or model.size("intermediate_size")
        )
    if experts:
        inner = model.size("moe_intermediate_size", "intermediate_size")
        top_k = model.size("num_experts_per_tok", "experts_per_token")
        yield from _feed_forward(model, tp, "expert_", inner, experts, top_k)
        shared = model.size(
            "shared_expert_intermediate_size", default=inner * model.size("n_shared_experts", default=0)
        )
        if shared not in (0, inner):
            yield from _feed_forward(model, tp, "shared_", shared)
