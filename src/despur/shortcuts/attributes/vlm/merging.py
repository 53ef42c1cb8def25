"""Merging duplicates and near-synonyms."""

import re
from collections import Counter
from collections.abc import Iterable

from torch.nn import functional

from despur.backbone.clip import Backbone

# With CLIP's ViT-B/32, ocean and sea score 0.82, sofa and couch 0.84; long tail and short tail 0.75.
_SYNONYM_SIMILARITY = 0.8


def phrase_key(phrase: str) -> str:
    """The same for "Tree-Branches" and "tree branch"."""
    words = re.findall(r"[^\W_]+", phrase.casefold())
    return " ".join(re.sub(r"(?<=ch|sh|ss)es$|(?<=\w\w[^s])s$", "", word) for word in words)


def names_class(phrase: str, class_words: str) -> bool:
    """For "waterbird", true of "bird" and "small waterbird", and false of "water"."""
    key, class_key = phrase_key(phrase), phrase_key(class_words)
    return f" {key}".endswith(f" {class_key}") or (len(key) > 3 and class_key.endswith(key))


def merge_phrases(backbone: Backbone, mentions: Iterable[str]) -> list[str]:
    """One phrase for each meaning, the most often mentioned first, in its commonest wording."""
    counts = Counter(mentions)
    phrases = [phrase for phrase, _ in counts.most_common()]
    features = backbone.encode_texts([f"a photo of {phrase}." for phrase in ["something", *phrases]])
    # All short texts lie close together; what they share is taken out before they are compared.
    generic, specific = features[0], features[1:]
    specific = functional.normalize(specific - (specific @ generic)[:, None] * generic, dim=-1)
    alike = (specific @ specific.T >= _SYNONYM_SIMILARITY).tolist()
    keys = [phrase_key(phrase) for phrase in phrases]
    totals: Counter[int] = Counter()
    for index, phrase in enumerate(phrases):
        leader = next((other for other in totals if keys[other] == keys[index] or alike[other][index]), index)
        totals[leader] += counts[phrase]
    return [phrases[index] for index, _ in totals.most_common()]
