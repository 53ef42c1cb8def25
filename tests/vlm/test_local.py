import io

import pytest
import torch
from PIL import Image

from despur.shortcuts.attributes.vlm.context_images import as_jpeg
from despur.shortcuts.attributes.vlm.local import LocalModel
from despur.shortcuts.attributes.vlm.model import Request

WORDS = ["<unk>", "<image>", "what", "where", *(f"word{number}" for number in range(60))]
TEMPLATE = "{% for part in messages[0].content %}{{ '<image>' if part.type == 'image' else part.text }} {% endfor %}"


@pytest.fixture(scope="module")
def tiny_llava(tmp_path_factory):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(dict(zip(WORDS, range(64), strict=True)), "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16),
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, extra_special_tokens={"image_token": "<image>"}),
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**sizes, image_size=16, patch_size=8),
        text_config=transformers.LlamaConfig(**sizes, vocab_size=64, initializer_range=0.5, eos_token_id=None),
        image_token_index=1,
    )
    folder = tmp_path_factory.mktemp("llava")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def test_replies_equal_the_stock_pipeline_with_each_image_encoded_once(tiny_llava):
    from transformers import pipeline

    model = LocalModel(tiny_llava, "cpu")
    encodings = []
    model._model.get_encoder("image").register_forward_hook(lambda *_: encodings.append(1))
    stock = pipeline("image-text-to-text", tiny_llava, device="cpu", dtype=model._model.dtype)
    replies = set()
    for question in ("what", "where"):
        for colour in ("red", "blue"):
            jpeg = as_jpeg(Image.new("RGB", (40, 40), colour))
            content = [{"type": "image", "image": Image.open(io.BytesIO(jpeg))}, {"type": "text", "text": question}]
            expected = stock(
                [{"role": "user", "content": content}],
                return_full_text=False,
                generate_kwargs={"max_new_tokens": 6, "do_sample": False},
            )
            reply = model(Request(question, jpeg, False, 6))
            assert (reply.text, reply.cut_off) == (expected[0]["generated_text"].strip(), True)
            replies.add(reply.text)
    assert (len(replies), len(encodings)) == (4, 2)
