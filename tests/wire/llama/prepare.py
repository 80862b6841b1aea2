"""Put `llama-server` and a small model into .tools/llama. `make test-llama` runs this.

conda-forge's llama.cpp has no converter, and its own needs PyTorch, so this converts the one model.
"""

import json
import os
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download

from signoff.temporal.embedded import fetch

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).parents[3].absolute() / ".tools" / "llama"


def convert(source, target):
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    write_shape(writer, config)
    write_tokenizer(writer, source)
    write_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def write_tokenizer(writer, source):
    tokenizer = json.loads((source / "tokenizer.json").read_text(encoding="utf-8"))
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def write_weights(writer, source, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in safetensors.deserialize((source / "model.safetensors").read_bytes()):
        # numpy has no bfloat16, which is the top half of a float32.
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        weights = bits.view(np.float32).reshape(tensor["shape"])
        if count := heads.get(name.split(".")[-2]):
            # Rotary pairs are half a head apart in the source, and side by side in llama.cpp.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        precision = np.float16 if weights.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, (".weight",)), weights.astype(precision))


def main():
    FOLDER.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(FOLDER)
    server = FOLDER / "llama-server"
    server.unlink(missing_ok=True)
    server.symlink_to(fetch("llama-server", "llama.cpp"))

    model = FOLDER / "model.gguf"
    if not model.exists():
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        source = snapshot_download(REPOSITORY, allow_patterns=files, local_dir=FOLDER / "source")
        convert(Path(source), partial := model.with_suffix(".partial"))
        partial.rename(model)


if __name__ == "__main__":
    main()
