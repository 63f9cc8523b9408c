"""Tiny transformers models with random weights, and factories such as a user would write."""

import os

import torch

ENCODER = "TEST_ENCODER"
"""The variable that names the folder from which the factories load."""


def save_vit(folder):
    """Save a ViT of one layer for 16 pixels, with its preprocessing, and return its name."""
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = ViTConfig(num_hidden_layers=1, image_size=16, patch_size=8, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        ViTForImageClassification(config).save_pretrained(folder)
    scales = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    ViTImageProcessor(size={"height": 16, "width": 16}, resample=3, **scales).save_pretrained(
        folder
    )
    return f"hf://{folder}"


def with_peft(classes):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification

    base = AutoModelForSequenceClassification.from_pretrained(
        os.environ[ENCODER], num_labels=classes
    )
    return get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=2))


class BagOfWords(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.words, self.scores = torch.nn.Embedding(100, 8), torch.nn.Linear(8, classes)

    def forward(self, input_ids, attention_mask):
        return self.scores((self.words(input_ids) * attention_mask[..., None]).sum(1))
