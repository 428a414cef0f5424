"""Two versions of a tiny support agent. Call your own application here."""

ANSWERS = {
    "refund": "Refunds reach your account within 5 days.",
    "shipping": "Orders arrive in 2 to 4 working days.",
    "password": "Use the reset link on the sign-in page.",
}
SYNONYMS = {"money back": "refund", "parcel": "shipping", "locked out": "password"}


def old_answer(question: str) -> str:
    return next((text for topic, text in ANSWERS.items() if topic in question.lower()), "I am not sure.")


def answer(question: str) -> str:
    topics = [topic for words, topic in SYNONYMS.items() if words in question.lower()]
    return old_answer(" ".join([question, *topics]))
