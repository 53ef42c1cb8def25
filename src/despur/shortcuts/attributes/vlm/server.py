"""A model behind an OpenAI-compatible server."""

import base64
import os
import re
import sys
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from despur.errors import DespurError
from despur.extras import import_extra
from despur.shortcuts.attributes.vlm.model import Reply, Request, RequestFailed
from despur.shortcuts.attributes.vlm.settings import VLMSettings

# The openai package retries timeouts, 429 and 5xx with back-off, and obeys Retry-After.
RETRIES = 4
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_KEPT = "Finished replies are kept."
_TOO_MANY_TOKENS = re.compile(r"context[ _](length|size|window)|max_\w*tokens\W* (is too|must be)", re.I)
_FEWEST_TOKENS = 32
_DISPENSABLE = "temperature", "max_tokens", "maxItems"
_MOST_ITEMS = 16  # a small model repeats itself for as long as the schema lets it


class ServerModel:
    def __init__(self, settings: VLMSettings) -> None:
        self._settings = settings
        self._openai = openai = import_extra("openai")
        self._key_variable = "OPENAI_API_KEY" if settings.is_openai else "DESPUR_VLM_API_KEY"
        self._key = os.environ.get(self._key_variable, "").strip()
        if (settings.is_openai and not self._key) or not (self._key.isascii() and self._key.isprintable()):
            raise DespurError(f"{self._key_variable} does not hold a key. Set it to your API key.")
        # Neither a redirect nor a proxy may take images meant for this machine anywhere else.
        transport = openai.DefaultHttpxClient(
            follow_redirects=False, trust_env=urlsplit(settings.url or "").hostname not in _LOOPBACK
        )
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",
            timeout=settings.timeout_seconds,
            max_retries=RETRIES,
            http_client=transport,
        )
        self._headers: dict[str, Any] = {}
        if not settings.is_openai:
            # The client fills its headers from OPENAI_* variables, which are meant for OpenAI alone.
            self._headers = dict.fromkeys(self._client.default_headers, openai.omit) | {
                "Content-Type": "application/json",
                "Authorization": f"Bearer {self._client.api_key}",
            }
        # OpenAI has deprecated max_tokens, but Ollama silently ignores its successor.
        self._refused_fields = {"max_tokens"} if settings.is_openai else set()
        self._tokens_granted, self._token_limit = 0, sys.maxsize

    def __call__(self, request: Request) -> Reply:
        tokens = first = min(request.max_tokens, self._token_limit)
        while True:
            left_out = set(self._refused_fields)
            fields = self._fields(replace(request, max_tokens=tokens))
            try:
                reply = self._read(self._client.chat.completions.create(**fields))
                self._tokens_granted = max(self._tokens_granted, tokens)
                if tokens < first:
                    self._token_limit = tokens
                return reply
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                # Some servers refuse a budget that their context cannot hold, each in its own words.
                if _TOO_MANY_TOKENS.search(error.message) or 0 < self._tokens_granted < tokens:
                    if (tokens := tokens // 2) < _FEWEST_TOKENS:
                        raise self._explain(error, "Start the server with a larger context.") from None
                    continue
                refused = {name for name in _DISPENSABLE if name in error.message} - left_out
                if not refused:
                    raise self._explain(error) from None
                self._refused_fields |= refused
            except self._openai.APIResponseValidationError:  # a body that claims to be JSON and is not
                raise self._not_a_completion() from None
            except self._openai.APIError as error:
                raise self._explain(error) from None

    def loaded_weights(self) -> list[Any] | None:
        """What the server tells of the model beyond its name: llama.cpp answers to any name. None if it is silent."""
        try:
            listed = self._client.with_options(max_retries=0).models.list(extra_headers=self._headers).data
            found = [each for each in listed if each.id == self._settings.model or len(listed) == 1]
            facts = [getattr(each, name, None) for each in found for name in ("id", "root", "meta")]
        except self._openai.APIError, ValueError, AttributeError, TypeError:
            return None
        return [fact for fact in facts if fact and fact != self._settings.model]

    def _fields(self, request: Request) -> dict[str, Any]:
        address = f"data:image/jpeg;base64,{base64.b64encode(request.jpeg).decode()}"
        content = [{"type": "image_url", "image_url": {"url": address}}, {"type": "text", "text": request.question}]
        fields: dict[str, Any] = {
            "model": self._settings.model,
            "messages": [{"role": "user", "content": content}],
            "max_completion_tokens" if "max_tokens" in self._refused_fields else "max_tokens": request.max_tokens,
            "extra_headers": self._headers,
            "extra_body": self._settings.extra_fields,
        }
        if "temperature" not in self._refused_fields:
            fields["temperature"] = 0
        if self._settings.is_openai:
            fields["store"] = False  # otherwise a project's logging setting may keep the images
        if request.structured:
            bound = {} if "maxItems" in self._refused_fields else {"maxItems": _MOST_ITEMS}
            items = {"type": "array", "items": {"type": "string"}, **bound}
            shape = {"type": "object", "properties": {"items": items}, "required": ["items"]}
            schema = {"name": "attributes", "strict": True, "schema": shape | {"additionalProperties": False}}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields

    def _read(self, completion: Any) -> Reply:
        try:
            choice = completion.choices[0]
            refusal, text = choice.message.refusal, choice.message.content
        except AttributeError, IndexError, TypeError:
            raise self._not_a_completion() from None
        return Reply(
            text=str(refusal or text or ""),
            cut_off=choice.finish_reason == "length",
            refused=bool(refusal) or choice.finish_reason == "content_filter",
        )

    def _not_a_completion(self) -> DespurError:
        return DespurError(f"{self._settings.url} did not answer with a chat completion. Check the base URL.")

    def _explain(self, error: Any, remedy: str = "Check the model's name and that it takes images.") -> DespurError:
        url, status = self._settings.url, getattr(error, "status_code", 0)
        if isinstance(error, self._openai.APITimeoutError):
            seconds = self._settings.timeout_seconds
            return RequestFailed(f"{url} did not answer in {seconds:g} s. Raise the timeout, and run again. {_KEPT}")
        if not status:
            return DespurError(f"{url} cannot be reached. Start the server or correct the base URL. {_KEPT}")
        if status == 401:  # its body may quote the key
            return DespurError(f"{url} did not accept the key (401). Put a valid one in {self._key_variable}. {_KEPT}")
        detail = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
        detail = " ".join((detail.replace(self._key, "[key]") if self._key else detail).split())[:300]
        answered = f"{url} answered {status} ({detail})." if detail else f"{url} answered {status}."
        if status == 403:
            return DespurError(f"{answered} Check that the key in {self._key_variable} may use the model. {_KEPT}")
        if status == 429:
            return DespurError(f"{answered} Check your quota or lower the concurrency, and run again. {_KEPT}")
        if status == 404 or status < 400:
            return DespurError(f"{answered} Check the model's name, and the base URL, which usually ends in /v1.")
        if status >= 500:
            return RequestFailed(f"{answered} Check the server's log, and run again. {_KEPT}")
        return RequestFailed(f"{answered} {remedy} {_KEPT}")
