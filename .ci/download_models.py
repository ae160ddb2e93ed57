"""Download the models that the tests load into the Hugging Face cache. A failed download is an error."""

from huggingface_hub import snapshot_download

CONFIGURATION_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
MODEL_FILES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": [*CONFIGURATION_FILES, "model.safetensors"],
    "google/flan-t5-small": [*CONFIGURATION_FILES, "model.safetensors"],
    "cross-encoder/ms-marco-MiniLM-L6-v2": ["config.json"],  # it is refused before its weights are read
}

for model_name, patterns in MODEL_FILES.items():
    snapshot_download(model_name, allow_patterns=patterns)
