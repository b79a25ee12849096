"""Parsing of the images, files and audio in a message, in any API's format."""

import base64
import mimetypes
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._messages import Message, get_content_parts

type ContentPart = dict[str, Any]
TEXT_TYPES = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class Attachment:
    media_type: str
    data: str | None = None
    """The content, base64-encoded."""
    url: str | None = None
    file_id: str | None = None
    name: str | None = None
    detail: str | None = None

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def url_or_data_uri(self) -> str | None:
        return self.url if self.data is None else f"data:{self.media_type};base64,{self.data}"

    @property
    def file_name(self) -> str:
        return self.name or f"file{mimetypes.guess_extension(self.media_type) or ''}"

    def build_unsupported_error(self, api: str) -> TypeError:
        return TypeError(
            f"{api} does not support this {self.media_type} attachment. Pass an image or a PDF, in base64."
        )


def is_text(part: ContentPart) -> bool:
    return "text" in part and part.get("type", "text") in TEXT_TYPES


def filter_parts(message: Message, *excluded_types: str) -> list[ContentPart]:
    """Return the parts of `message` whose type is not in `excluded_types`.

    Callers exclude another provider's reasoning, which an API would reject.
    """
    return [part for part in get_content_parts(message) if part.get("type") not in excluded_types]


def find_attachments(messages: Iterable[Message]) -> Iterator[ContentPart]:
    """Yield the attachment parts of `messages` unchanged, including those in tool results."""
    for message in messages:
        output = message.get("output")
        for part in output if isinstance(output, list) else get_content_parts(message):
            if part.get("type") == "tool_result":
                yield from find_attachments([part])
            elif parse_attachment(part):
                yield part


def parse_attachment(part: ContentPart) -> Attachment | None:
    part_type = part.get("type")
    default_media_type = "image/jpeg" if "image" in (part_type or part) else "application/pdf"
    if part_type == "image_url":
        image = part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        return _parse_location(image["url"], default_media_type, detail=image.get("detail"))
    if part_type == "input_audio":
        return Attachment(f"audio/{part['input_audio']['format']}", part["input_audio"]["data"])
    if part_type in ("input_image", "input_file") or (part_type == "file" and "file" in part):
        fields = part.get("file", part)
        location = fields.get("image_url") or fields.get("file_url") or fields.get("file_data")
        return _parse_location(
            location, default_media_type, file_id=fields.get("file_id"), name=fields.get("filename")
        )
    if part_type in ("image", "document", "file", "audio"):  # Anthropic's, or LangChain's.
        source = part.get("source", part)
        data = source.get("data") or source.get("base64")
        if source.get("type") == "text":
            data = _encode_base64(source["data"].encode())
        media_type = source.get("media_type") or source.get("mime_type") or default_media_type
        return Attachment(media_type, data, source.get("url"), source.get("file_id"))
    if part_type is not None:
        return None
    for key in ("inline_data", "inlineData", "file_data", "fileData"):  # Gemini's.
        if media := part.get(key):
            media_type = media.get("mime_type") or media.get("mimeType") or default_media_type
            return Attachment(
                media_type, _encode_base64(media.get("data")), media.get("file_uri") or media.get("fileUri")
            )
    if media := part.get("image") or part.get("document"):  # Bedrock's.
        media_type = mimetypes.guess_type(f"x.{media['format']}")[0] or default_media_type
        return Attachment(media_type, _encode_base64(media["source"].get("bytes")))
    return None


def _parse_location(location: str | None, default_media_type: str, **kwargs: str | None) -> Attachment:
    """Return the attachment for `location`: a data URI, a URL, base64 data or None."""
    if location and (match := re.match(r"data:([^;,]+)[^,]*;base64,", location)):
        return Attachment(match[1], location[match.end() :], **kwargs)
    if location and "://" in location[:12]:
        media_type = mimetypes.guess_type(location.partition("?")[0])[0]
        return Attachment(media_type or default_media_type, None, location, **kwargs)
    media_type = mimetypes.guess_type(kwargs.get("name") or "")[0]
    return Attachment(media_type or default_media_type, location, None, **kwargs)


def _encode_base64(data: bytes | str | None) -> str | None:
    return base64.b64encode(data).decode() if isinstance(data, bytes) else data
