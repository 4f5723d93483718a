import json

import pytest

from tilemark.suite.benchmarks.gemm.models import MODELS, layers, load_model
from tilemark.suite.errors import UsageError

# (N, K) of qkv, o, gate_up and down, then the four sizes that TP=8 changes.
SHAPES = {
    "Llama-3 8B": ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (768, 512, 3584, 1792)),
    "llama3-70b": ((10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672), (1280, 1024, 7168, 3584)),
    "Llama-3.1 405B": ((18432, 16384), (16384, 16384), (106496, 16384), (16384, 53248), (2304, 2048, 13312, 6656)),
    "Qwen3-8B": ((6144, 4096), (4096, 4096), (24576, 4096), (4096, 12288), (768, 512, 3072, 1536)),
    "Qwen3-32B": ((10240, 5120), (5120, 8192), (51200, 5120), (5120, 25600), (1280, 1024, 6400, 3200)),
    "Qwen3-30B-A3B": ((5120, 2048), (2048, 4096), (1536, 2048), (2048, 768), (768, 512, 192, 96)),
    "Qwen3-235B-A22B": ((9216, 4096), (4096, 8192), (3072, 4096), (4096, 1536), (1280, 1024, 384, 192)),
    "Mixtral 8x7B": ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (768, 512, 3584, 1792)),
    "mixtral_8x22b": ((8192, 6144), (6144, 6144), (32768, 6144), (6144, 16384), (1024, 768, 4096, 2048)),
    "gpt-oss-20b": ((5120, 2880), (2880, 4096), (5760, 2880), (2880, 2880), (640, 512, 720, 360)),
    "gpt-oss 120b": ((5120, 2880), (2880, 4096), (5760, 2880), (2880, 2880), (640, 512, 720, 360)),
}
SMALL = {"hidden_size": 256, "num_attention_heads": 8, "intermediate_size": 512, "_name_or_path": "modèle"}


def shapes(model, tp=1):
    return {layer.name: (layer.n, layer.k) for layer in layers(load_model(str(model)), tp)}


def saved(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path / "config.json"


@pytest.mark.parametrize("name", SHAPES)
def test_built_in_models(name):
    *whole, (qkv, o, gate_up, down) = SHAPES[name]
    hidden = whole[0][1]
    assert list(shapes(name).values()) == whole
    assert list(shapes(name, 8).values()) == [(qkv, hidden), (hidden, o), (gate_up, hidden), (hidden, down)]


def test_latent_attention_and_a_mix_of_dense_and_expert_layers():
    assert len(MODELS) == len(SHAPES) + 1
    assert shapes("DeepSeek-V3", 8) == {
        "q_a_kv_a": (2112, 7168),
        "kv_a": (576, 7168),
        "q_b": (3072, 1536),
        "kv_b": (4096, 512),
        "o": (7168, 2048),
        "gate_up": (4608, 7168),
        "down": (7168, 2304),
        "expert_gate_up": (512, 7168),
        "expert_down": (7168, 256),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps(SMALL | {"head_dim": None, "num_key_value_heads": None}, indent=2, ensure_ascii=False)
    (tmp_path / "config.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert shapes(tmp_path, 2) == {"qkv": (384, 256), "o": (256, 128), "gate_up": (512, 256), "down": (256, 256)}
    assert load_model(str(tmp_path / "config.json")).name == tmp_path.name


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"text_config": SMALL, "hidden_size": 64}, {"gate_up": (1024, 256), "down": (256, 512)}),
        (SMALL | {"hidden_act": "gelu"}, {"up": (512, 256), "down": (256, 512)}),
        (SMALL | {"hidden_act": "gelu", "model_type": "gemma"}, {"gate_up": (1024, 256), "down": (256, 512)}),
        (
            SMALL | {"num_local_experts": 4, "num_experts_per_tok": 2},
            {"expert_gate_up": (1024, 256), "expert_down": (256, 512)},
        ),
        (
            SMALL
            | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "n_shared_experts": 2},
            {
                "expert_gate_up": (64, 256),
                "expert_down": (256, 32),
                "shared_gate_up": (128, 256),
                "shared_down": (256, 64),
            },
        ),
    ],
)
def test_kinds_of_feed_forward_layer(tmp_path, config, expected):
    assert shapes(saved(tmp_path, config)) == {"qkv": (768, 256), "o": (256, 256), **expected}


@pytest.mark.parametrize(
    ("config", "tp", "message"),
    [
        ([SMALL], 1, "expected a JSON object"),
        ({"n_embd": 768}, 1, "hidden_size is missing"),
        (SMALL | {"hidden_size": "256"}, 1, 'hidden_size must be a positive whole number, not "256"'),
        (SMALL | {"intermediate_size": [512, 256]}, 1, "intermediate_size must be a positive whole number"),
        (SMALL | {"num_attention_heads": -8}, 1, "num_attention_heads must be"),
        (SMALL | {"hidden_act": "silu."}, 1, "unknown hidden_act .* Did you mean 'silu'"),
        (SMALL, 3, "--tp 3 does not divide the 8 attention heads"),
        (SMALL | {"num_attention_heads": 12, "num_key_value_heads": 6}, 4, "6 KV heads"),
    ],
)
def test_bad_configs_are_explained(tmp_path, config, tp, message):
    with pytest.raises(UsageError, match=message):
        shapes(saved(tmp_path, config), tp)


def test_files_that_are_no_config(tmp_path):
    with pytest.raises(UsageError, match=r"expected a config\.json or one of llama-3-8b"):
        load_model("llama-9")
    (tmp_path / "config.json").write_text('{"hidden_size": 256,\n')
    with pytest.raises(UsageError, match="line 2"):
        load_model(str(tmp_path))
    with (tmp_path / "config.json").open("wb") as weights:
        weights.truncate(2**30)
    with pytest.raises(UsageError, match="at most 16 MiB"):
        load_model(str(tmp_path))
