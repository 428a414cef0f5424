"""Builds the standard content parts, which are those of OpenAI's Chat Completions API, from any provider's parts."""

import mimetypes
from typing import Any

from rematch_contracts.models.reasoning import is_reasoning_part

JsonObject = dict[str, Any]

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
_MEDIA_PART_TYPES = ("image", "file", "audio", "video", "media", "document", "text-plain", "blob", "uri")
_URL_SAFE_ALPHABET = str.maketrans("-_", "+/")


def build_text_part(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def build_image_part(url: str) -> JsonObject:
    return {"type": "image_url", "image_url": {"url": url}}


def build_inline_part(media_type: str, data: str, filename: str | None = None) -> JsonObject:
    """Return an image, audio or file part. `data` is base64, whose URL-safe alphabet Google's SDK writes."""
    if "-" in data or "_" in data:
        data = data.translate(_URL_SAFE_ALPHABET)
    if media_type in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[media_type]}}
    return build_url_part(media_type, f"data:{media_type};base64,{data}", filename)


def build_url_part(media_type: str | None, url: str, filename: str | None = None) -> JsonObject:
    """Return an image or file part for a remote or `data:` URL."""
    media_type = media_type or mimetypes.guess_type(url.partition("?")[0])[0] or ""
    if media_type.startswith("image"):
        return build_image_part(url)
    if not url.startswith("data:"):
        return _build_file_part(file_url=url, filename=filename)
    # OpenAI rejects an inline file that has no name.
    return _build_file_part(file_data=url, filename=filename or f"file{mimetypes.guess_extension(media_type) or ''}")


def build_content(parts: list[JsonObject], separator: str = "\n") -> str | list[JsonObject] | None:
    """Return `parts` as message content. Text-only parts are joined into a string, which every pipeline accepts."""
    if parts and all(part.get("type") == "text" for part in parts):
        return separator.join(part["text"] for part in parts)
    return parts or None


def normalize_content(content: Any, separator: str = "\n") -> Any:
    """Return a list of parts as standard content, without its reasoning parts. Return any other value unchanged."""
    if not isinstance(content, list):
        return content
    parts = (build_text_part(part) if isinstance(part, str) else part for part in content)
    return build_content([normalize_part(part) for part in parts if not is_reasoning_part(part)], separator)


def normalize_part(part: JsonObject) -> JsonObject:
    """Convert a part that has a `type`. Return one that is standard, or has no standard equivalent, unchanged."""
    match part:
        case {"type": "text" | "input_text" | "output_text" | "text-plain", "text": str(text)}:
            return build_text_part(text)
        case {"type": "refusal", "refusal": str(text)}:
            return build_text_part(text)
        case {"type": "image_url" | "input_image", "image_url": str(url)}:
            detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": url, **detail}}
        case {"type": "input_image", "image_url": dict(image)}:
            return {"type": "image_url", "image_url": image}
        case {"type": "input_file"}:
            return _build_file_part(**{key: part.get(key) for key in ("file_data", "file_id", "file_url", "filename")})
        case {"type": "image" | "document", "source": dict(source)}:  # Anthropic.
            return _convert_media(part["type"], source | {"filename": part.get("title")}) or part
        case {"type": part_type} if part_type in _MEDIA_PART_TYPES:  # LangChain, Vercel's AI SDK and OpenTelemetry.
            return _convert_media(part.get("modality") or part_type, part) or part
    return part


def _convert_media(modality: str, fields: JsonObject) -> JsonObject | None:
    media_type = _find_string(fields, "media_type", "mime_type", "mediaType", "mimeType")
    filename = _find_string(fields, "filename")
    if url := _find_string(fields, "url", "uri", "file_uri"):
        return build_url_part("image" if modality == "image" else media_type, url, filename)
    if data := _find_string(fields, "data", "base64", "content", "image", "text"):
        if "text" in (fields.get("type"), fields.get("source_type")):
            return build_text_part(data)
        if data.startswith(("data:", "http://", "https://")):
            return build_url_part("image" if modality == "image" else media_type, data, filename)
        return build_inline_part(media_type, data, filename) if media_type else None
    if modality != "image" and (file_id := _find_string(fields, "file_id")):
        return _build_file_part(file_id=file_id)
    return None


def _build_file_part(**fields: Any) -> JsonObject:
    return {"type": "file", "file": {name: value for name, value in fields.items() if value}}


def _find_string(fields: JsonObject, *keys: str) -> str | None:
    return next((fields[key] for key in keys if isinstance(fields.get(key), str)), None)
