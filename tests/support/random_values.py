"""Seeded random text and JSON, with characters that commonly break comparisons."""


def generate_text(rng):
    return "".join(rng.choices('ab Aß北é01.,-"[]{}`\n', k=rng.randrange(12)))


def generate_json(rng, depth=2):
    kind = rng.randrange(6 if depth else 4)
    if kind < 4:
        return (rng.random() < 0.5, rng.randint(-9999, 9999), rng.uniform(-9, 9), generate_text(rng))[kind]
    items = [generate_json(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    return items if kind == 4 else {generate_text(rng): item for item in items}
