import re


def correct(conversation, case):
    """The reply has one of the expected words."""
    return not set(re.findall(r"\w+", conversation.answer.lower())).isdisjoint(case.expected)


def words(conversation, case):
    return len(conversation.answer.split())
