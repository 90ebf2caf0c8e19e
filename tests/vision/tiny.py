"""Tiny random vision-language models, saved as their publishers save them."""

import torch
from tokenizers import AddedToken
from transformers import (
    AutoImageProcessor,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    Idefics3Config,
    Idefics3Processor,
    Qwen2_5_VLConfig,
)
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from nightschool.examples.tiny_model import byte_tokenizer

FAMILIES = ("smolvlm", "qwen")
TEXT = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}


def _tokenizer(image, *special):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([AddedToken(each, special=True) for each in special])
    tokenizer.chat_template = (
        "{% for m in messages %}<|{{ m.role }}|>{% if m.content is string %}{{ m.content }}"
        "{% else %}{% for part in m.content %}{% if part.type == 'image' %}IMAGE{% else %}"
        "{{ part.text }}{% endif %}{% endfor %}{% endif %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    ).replace("IMAGE", image)
    return tokenizer


def _smolvlm(folder):
    marks = "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"
    tokenizer = _tokenizer("<image>", *marks)
    images = Idefics3ImageProcessorPil(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = Idefics3Processor(images, tokenizer, 4, tokenizer.chat_template)
    processor.save_pretrained(folder)
    vision = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    return tokenizer, Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer)},
        vision_config=vision | {"initializer_range": 0.3},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )


def _qwen(folder):
    start, pad, end = marks = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
    tokenizer = _tokenizer(start + pad + end, *marks, "<|video_pad|>")
    tokenizer.save_pretrained(folder)
    Qwen2VLImageProcessorPil(min_pixels=28**2, max_pixels=12 * 28**2).save_pretrained(folder)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
    text = {"vocab_size": len(tokenizer), "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 64, "fullatt_block_indexes": [0], "initializer_range": 0.3}
    return tokenizer, Qwen2_5_VLConfig(
        text_config=TEXT | text | {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id},
        vision_config=vision,
        image_token_id=tokenizer.convert_tokens_to_ids(pad),
        video_token_id=tokenizer.convert_tokens_to_ids("<|video_pad|>"),
        vision_end_token_id=tokenizer.convert_tokens_to_ids(end),
        vision_start_token_id=tokenizer.convert_tokens_to_ids(start),
        tie_word_embeddings=True,
    )


def write_model(family, folder):
    torch.manual_seed(0)
    tokenizer, config = {"smolvlm": _smolvlm, "qwen": _qwen}[family](folder)
    model = AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)


def plain_inputs(folder, messages, store, **options):
    """What plain transformers gives its model for a conversation."""
    pictures = [store.open(name) for message in messages for name in message.images]
    turns = [
        {
            "role": message.role,
            "content": [
                {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
                for part in message.parts
            ],
        }
        for message in messages
    ]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    if "<|image_pad|>" not in tokenizer.get_vocab():
        processor = AutoProcessor.from_pretrained(folder, **options)
        return processor(text=text, images=pictures or None, return_tensors="pt")
    # Qwen's whole processor needs torchvision, for videos.
    pixels = AutoImageProcessor.from_pretrained(folder, **options)(pictures, return_tensors="pt")
    first, *rest = text.split("<|image_pad|>")
    counts = (pixels["image_grid_thw"].prod(1) // 4).tolist()
    text = first + "".join("<|image_pad|>" * n + each for n, each in zip(counts, rest, strict=True))
    inputs = tokenizer(text, return_tensors="pt")
    is_image = inputs["input_ids"] == tokenizer.convert_tokens_to_ids("<|image_pad|>")
    return {**inputs, **pixels, "mm_token_type_ids": is_image.int()}


def plain_answers(folder, conversations, store, max_tokens, **options):
    model, answers = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32), []
    for messages in conversations:
        inputs = plain_inputs(folder, messages, store, **options)
        tokens = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)[0]
        answers.append(tuple(tokens[inputs["input_ids"].size(1) :].tolist()))
    return answers
