"""A table or flat records with one question each, and optionally its expected answer and a recorded reply."""

import re
from typing import Any

from rematch_contracts.models.imports import ImportOptions
from rematch_contracts.models.templates import as_text
from rematch_importers import cell_values, columns, multiple_choice
from rematch_importers.chat_messages import translate_errors
from rematch_importers.columns import find_columns, find_unique_column, get_match_key, select_column
from rematch_importers.import_notes import METADATA_ROLE, ImportNotes
from rematch_importers.json_values import JsonObject
from rematch_importers.table_layouts import Row, RowParser
from rematch_importers.tool_definitions import extract_tools

NAME = "question/answer table"
_DOCUMENT_HEADERS = (("retrieved_contexts", "retrieval_context"), ("contexts",))
_SPREADSHEET_ERRORS = ("#N/A", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
_ANSWER_KEYS = frozenset(get_match_key(header) for tier in columns.ANSWER_HEADERS for header in tier)
_SYSTEM_LABEL = re.compile(r"(?!you\b)(?=.{,64}\Z)[!-\u024f]+(?: [!-\u024f]+){,3}(?<![.!?])|\w{1,4}", re.IGNORECASE)
"""Up to four words that are not a sentence, such as `gpt-4` or `System A`. Other scripts may have no spaces."""


def score_headers(headers: list[str], options: ImportOptions) -> int:
    if not find_columns(headers, options.question_column, columns.QUESTION_HEADERS):
        return 0
    return 2 if find_columns(headers, options.answer_column, columns.ANSWER_HEADERS) else 1


def build_row_parser(headers: list[str], options: ImportOptions, notes: ImportNotes) -> RowParser:
    return _QuestionAnswerParser(headers, options, notes).parse_row


class _QuestionAnswerParser:
    def __init__(self, headers: list[str], options: ImportOptions, notes: ImportNotes) -> None:
        self._notes = notes
        self._unassigned_headers = list(headers)
        self._roles = dict.fromkeys(headers, METADATA_ROLE)
        question = select_column(headers, options.question_column, columns.QUESTION_HEADERS, "question_column")
        assert question is not None
        self._question = question
        self._assign_role(question, "question")
        self._question_key = get_match_key(question)
        self._may_have_citations = False
        self._expected, self._reply = self._assign_answer_roles(headers, options)
        self._has_answer_list = get_match_key(self._expected or "").endswith(("answers", "truths"))
        self._has_logged_output = get_match_key(self._expected or "") in columns.OUTPUT_HEADERS[1]
        is_alpaca = self._question_key == "instruction" and not options.question_column
        self._input = self._assign_by_name((("input",),), "question") if is_alpaca else None
        # In a Responses API request, `instructions` next to `input` is the system prompt.
        instruction_tiers = (("instructions",),) if self._question_key == "input" else ()
        self._system = self._assign_by_name((*columns.SYSTEM_HEADERS, *instruction_tiers), "system prompt")
        self._id = self._assign_role(next(iter(find_columns(self._unassigned_headers, "id", ())), None), "id")
        self._tags = self._assign_by_name((("tags",), ("tag",)), "tags")
        self._called_tools = self._assign_by_name((("tools_called",),), "tool calls") if self._reply else None
        self._documents = self._assign_by_name(_DOCUMENT_HEADERS, "retrieved documents") if self._reply else None
        self._list_columns = [name for name in ("tools", "assertions") if name in self._unassigned_headers]
        self._roles |= {name: name for name in self._list_columns}
        if "assert" in self._roles:
            self._roles["assert"] = "assertions"
        notes.add_roles(self._roles)
        self._choice_columns = multiple_choice.find_choice_columns(self._unassigned_headers)
        self._is_mmlu = {"subject", "choices", "answer"} <= set(headers)
        self._may_have_labels = get_match_key(self._system or "") == "system"
        self._has_system_prompt = False
        self._other_answer_columns = [
            header
            for header in headers
            if header != self._expected and get_match_key(header) in _ANSWER_KEYS and not options.answer_column
        ]
        for header in self._unassigned_headers:
            if header not in self._choice_columns:
                self._warn_of_unused_field(header)

    def parse_row(self, row: Row) -> JsonObject:
        messages = self._pop_question(row)
        fields = {"messages": messages, "metadata": row}
        if self._system in row:
            self._add_system_prompt(row, self._system, messages)
        if self._expected and self._expected not in row:
            self._warn_of_missing_expected(row)
        last_request = messages[-1]
        if self._reply:
            self._add_recording(row, fields)
        if self._expected in row:
            fields["expected"] = self._pop_expected(row, messages)
        if self._choice_columns:
            self._add_choices(row, fields, last_request)
        if self._id in row:
            fields["id"] = row.pop(self._id)
        if self._tags in row:  # The column is metadata too, which ids and content hashes depend on.
            if (tags := cell_values.parse_tags(row[self._tags])) is None:
                self._notes.add_warning(f"{self._tags} has values that are not valid tags. They are only metadata.")
            fields["tags"] = tags or []
        for name in self._list_columns:
            if name in row:
                row[name] = cell_values.parse_list(row[name])
        if "tools" in row:
            with translate_errors("tools"):
                fields["tools"] = extract_tools(row)
        return fields

    def _warn_of_unused_field(self, header: str) -> None:
        if warning := columns.format_unused_field_warning(header, has_expected=bool(self._expected)):
            self._notes.add_warning(warning)

    def _warn_of_missing_expected(self, row: Row) -> None:
        for header in self._other_answer_columns:
            if header in row:
                self._notes.add_warning(
                    f"Some test cases have no expected value: they have {header} ({self._roles[header]}) "
                    f"but no {self._expected}."
                )

    def _add_system_prompt(self, row: Row, header: str, messages: list[JsonObject]) -> None:
        text = _require_text(row[header], header)
        if self._may_have_labels and _SYSTEM_LABEL.fullmatch(text):
            self._notes.add_warning(
                f"{header} has short labels, which are stored as metadata. To send them, call it system_prompt."
            )
        else:
            self._has_system_prompt = True
            del row[header]
            messages.insert(0, {"role": "system", "content": text})
        self._notes.add_roles({header: "system prompt" if self._has_system_prompt else METADATA_ROLE})

    def _add_choices(self, row: Row, fields: JsonObject, request: JsonObject) -> None:
        header = self._choice_columns[0]
        choices = multiple_choice.parse_choices(row, self._choice_columns)
        is_choice_list = get_match_key(header) == "choices"
        expected = fields.get("expected")
        if choices and is_choice_list:
            expected = multiple_choice.convert_index_to_label(expected, choices, is_mmlu=self._is_mmlu)
        is_label_expected = as_text(expected) in choices
        # `options` and `A` have other meanings, unless a label is expected.
        is_multiple_choice = choices and (is_choice_list or is_label_expected)
        if not (is_multiple_choice and request["role"] == "user" and isinstance(request["content"], str)):
            if header in row:
                self._warn_of_unused_field(header)
            return
        if expected != fields.get("expected"):
            self._notes.add_warning(f"{self._expected} is read as a zero-based index of {header}: 0 is A.")
            fields["expected"] = expected
        request["content"] = multiple_choice.append_choices(request["content"], choices)
        if is_label_expected and not self._reply:  # A recorded reply was written without this instruction.
            request["content"] += f"\n\n{multiple_choice.LABEL_INSTRUCTION}"
        self._notes.add_roles(dict.fromkeys(self._choice_columns, "question"))

    def _assign_role(self, header: str | None, role: str) -> str | None:
        if header in self._unassigned_headers:
            self._unassigned_headers.remove(header)
            self._roles[header] = role
        elif header is not None:
            self._roles[header] += f" and {role}"
        return header

    def _assign_by_name(self, tiers: columns.HeaderTiers, role: str) -> str | None:
        return self._assign_role(find_unique_column(self._unassigned_headers, tiers), role)

    def _assign_answer_roles(self, headers: list[str], options: ImportOptions) -> tuple[str | None, str | None]:
        """Return the columns of the expected answer and of the recorded reply."""
        candidates = list(self._unassigned_headers)
        reply = select_column(candidates, options.reply_column, (), "reply_column")
        is_ragas = bool(find_columns(headers, None, (("retrieved_contexts", "user_input"),)))
        if reply is None and is_ragas and not options.answer_column:
            reply = find_unique_column(candidates, (("response",),))
        self._assign_role(reply, "recorded reply")
        if not options.answer_column:
            candidates = self._unassigned_headers
        expected = select_column(candidates, options.answer_column, columns.ANSWER_HEADERS, "answer_column")
        self._assign_role(expected, "expected")
        if reply and not (expected or options.reply_column):
            self._notes.add_warning(
                f"{reply} is read as the recorded reply. If it is the correct answer, set the option answer_column."
            )
        if reply is None:
            # With `answer` as the expected answer, `response` is the reply; the reverse does not hold.
            output_tiers: columns.HeaderTiers = (("answer",), columns.OUTPUT_HEADERS[1]) if expected else ()
            if expected and find_columns([expected], None, columns.OUTPUT_HEADERS):
                output_tiers = output_tiers[1:]
            reply = self._assign_by_name((*columns.REPLY_HEADERS, *output_tiers), "recorded reply")
            is_ambiguous = get_match_key(expected or "") in columns.REFERENCE_HEADERS and not options.answer_column
            if is_ambiguous and get_match_key(reply or "") == "answer":
                self._may_have_citations = True
                self._notes.add_warning(
                    f"{expected} is read as expected, and {reply} as the recorded reply. "
                    f"If {reply} is the correct answer, set the option answer_column to it."
                )
        return expected, reply

    def _pop_question(self, row: Row) -> list[JsonObject]:
        question = row.pop(self._question, None)
        if self._input in row:
            parts = (_require_text(question, self._question), _require_text(row.pop(self._input), self._input))
            question = "\n".join(filter(None, parts))
        if question is None:
            raise ValueError(f"the column {self._question} is empty")
        if isinstance(question, str) and question[0] != "[":
            return [{"role": "user", "content": question}]
        if messages := cell_values.parse_messages(question):
            return messages
        if self._question_key == "messages":
            raise ValueError(f"{self._question}: should be a list of messages in JSON")
        turns = cell_values.parse_list(question) if self._question_key == "turns" else None
        if not isinstance(turns, list):
            turns = [question]
        return [{"role": "user", "content": _require_text(turn, self._question)} for turn in turns]

    def _pop_expected(self, row: Row, messages: list[JsonObject]) -> Any:
        header = self._expected or ""
        if self._question_key == "turns" and not self._has_answer_list:
            references = cell_values.parse_list(row[header])
            turn_count = sum(message["role"] == "user" for message in messages)
            if isinstance(references, list) and len(references) == turn_count:
                # MT-Bench has a reference for each turn, and the answer that is scored is the last turn's.
                self._notes.add_warning(f"{header} has an item for each turn. The last is expected; all are metadata.")
                return None if references[-1] == "" else references[-1]
        return self._parse_expected(row.pop(header))

    def _parse_expected(self, value: Any) -> Any:
        if self._has_logged_output:
            value = cell_values.extract_answer(value, self._expected or "")
        if self._may_have_citations and as_text(value).startswith(("http://", "https://")):
            raise ValueError(
                f"{self._expected} is a link, so {self._reply} may be the expected answer. "
                "Set the option answer_column to one of them"
            )
        if value in _SPREADSHEET_ERRORS:
            self._notes.add_warning(f"{self._expected} has the spreadsheet error {value}, which is read as text.")
        if self._question_key == "turns" and isinstance(value := cell_values.parse_list(value), list):
            self._notes.add_warning(f"{self._expected} is a list. exact_match and contains accept any of its items.")
        return cell_values.parse_accepted_answers(value) if self._has_answer_list else value

    def _add_recording(self, row: Row, fields: JsonObject) -> None:
        messages = fields["messages"]
        if self._called_tools in row:
            tool_messages = cell_values.parse_called_tools(row[self._called_tools])
            if tool_messages is None:
                self._notes.add_warning(f"{self._called_tools} has values that are not JSON lists of tool calls.")
            messages += tool_messages or []
        if self._reply in row:
            messages += cell_values.parse_reply(row[self._reply])
            if self._reply != self._expected:
                del row[self._reply]
        if self._documents in row:
            documents = cell_values.parse_list(row[self._documents])
            texts = map(as_text, documents if isinstance(documents, list) else [documents])
            turn_count = sum(message["role"] == "user" for message in messages)
            earlier_turns: list[JsonObject] = [{}] * (turn_count - 1)
            fields["turn_facts"] = [*earlier_turns, {"documents": [{"content": text} for text in texts]}]


def _require_text(value: Any, header: str) -> str:
    if isinstance(value, dict):
        example = f"{header}.{next(iter(value), 'text')[:40]}"
        raise ValueError(f"{header}: should be text, not an object. A column option can name a part, as in {example}")
    if isinstance(value, list):
        raise ValueError(f"{header}: should be text, not a list. Write one record for each test case")
    return as_text(value)
