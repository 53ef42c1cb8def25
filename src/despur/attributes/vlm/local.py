"""A transformers image-text model in this process."""

import io

from PIL import Image

from despur.attributes.vlm.model import Reply, Request
from despur.backbone.hardware import choose_device, choose_dtype
from despur.errors import DespurError
from despur.extras import import_extra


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
                f"{name} does not load as a transformers image-text model ({str(error).partition(chr(10))[0]}). "
                "Check the name; for a model on a server, also give the base URL, or `openai`."
            ) from None
        if not getattr(self._processor, "chat_template", None):
            raise DespurError(f"{name} has no chat template. Choose an instruction-tuned model.")
        self._model = model.to(chosen)
        # Tiles multiply the cost by ten or more, and add nothing for a question about the scene.
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False

    def __call__(self, request: Request) -> Reply:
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
        return Reply(self._processor.decode(tokens, skip_special_tokens=True), len(tokens) >= request.max_tokens)
