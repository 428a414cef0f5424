"""A support agent that looks answers up by keyword. Its second version knows synonyms, and is wordier."""

import re

ARTICLES = {
    "refund": ("Refunds reach your account within 5 days.", "money reimbursed repaid credited"),
    "shipping": ("Orders arrive in 2 to 4 working days.", "delivery arrive parcel package"),
    "return": ("You can send any item back within 30 days.", "back exchange fit swap"),
    "password": ("Use the reset link on the sign-in page.", "login locked sign account"),
    "warranty": ("Everything we sell is covered for 2 years.", "broke broken guarantee faulty"),
    "invoice": ("Invoices are under Orders, then Documents.", "receipt vat bill proof"),
}
HANDOVER = "I am not sure, so I will pass you to a colleague."


def reply(version: str, question: str) -> str:
    words = set(re.findall(r"[a-z]+", question.lower()))
    knows_synonyms = version == "scripted-synonyms"
    for topic, (answer, synonyms) in ARTICLES.items():
        if topic in words or (knows_synonyms and words & set(synonyms.split())):
            return f"Thanks for asking. {answer}" if knows_synonyms else answer
    return HANDOVER
