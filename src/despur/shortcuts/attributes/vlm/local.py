"""A transformers image-text model in this process."""

import copy
import functools
import io
from collections.abc import Callable
from typing import Any

from PIL import Image

from despur.backbone.hardware import choose_device, choose_dtype
from despur.errors import DespurError
from despur.extras import first_line, import_extra
from despur.shortcuts.attributes.vlm.model import Reply, Request
from despur.shortcuts.attributes.vlm.parsing import opened_thought

_IMAGES_REMEMBERED = 16


class LocalModel:
    def __init__(self, name: str, device: str | None = None) -> None:
        transformers = import_extra("transformers")
        chosen = choose_device(device)
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModelForImageTextToText.from_pretrained(
                name, dtype=choose_dtype(chosen, "auto"), trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise DespurError(
                f"{name} does not load as a transformers image-text model ({first_line(error)}). "
                "Check the name; for a model on a server, also give the base URL, or `openai`."
            ) from None
        if not getattr(self._processor, "chat_template", None):
            raise DespurError(f"{name} has no chat template. Choose an instruction-tuned model.")
        self._model = model.to(chosen)
        # Tiles multiply the cost by ten or more, and add nothing for a question about the scene.
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False
        self._showing = b""
        if hasattr(model.base_model, "get_image_features"):
            model.base_model.get_image_features = self._once_per_image(model.base_model.get_image_features)

    def _once_per_image(self, encode: Callable[..., Any]) -> Callable[..., Any]:
        """The vision tower is most of a short question's cost, and each image is asked several questions."""
        outputs: dict[bytes, Any] = {}

        @functools.wraps(encode)  # transformers reads the signature
        def remembered(*arguments: Any, **options: Any) -> Any:
            if self._showing not in outputs:
                if len(outputs) == _IMAGES_REMEMBERED:
                    del outputs[next(iter(outputs))]
                outputs[self._showing] = encode(*arguments, **options)
            return copy.deepcopy(outputs[self._showing])

        return remembered

    def __call__(self, request: Request) -> Reply:
        self._showing = request.jpeg
        image = Image.open(io.BytesIO(request.jpeg))
        content = [{"type": "image", "image": image}, {"type": "text", "text": request.question}]
        inputs = self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False)[0]
        if not self._model.config.is_encoder_decoder:
            tokens = tokens[inputs["input_ids"].shape[1] :]
        start = opened_thought(self._processor.decode(inputs["input_ids"][0, -8:]))
        text = start + self._processor.decode(tokens, skip_special_tokens=True)
        return Reply(text, len(tokens) >= request.max_tokens)
