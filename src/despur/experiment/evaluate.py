"""The evaluation stage: the findings, and each model's scores on images that none was trained or chosen on."""

from pathlib import Path
from typing import Any

import torch

from despur.backbone.encoder import WHOLE
from despur.data.tables import write_table
from despur.evaluation.accuracy import score
from despur.evaluation.gaps import widest_gap
from despur.experiment.experiment import EVIDENCE, PREDICTIONS, RESULTS, TRAINING, Experiment
from despur.experiment.saved_model import read_classifier
from despur.files import read_json, write_json
from despur.shortcuts.evidence import evidence_for, summary_of
from despur.shortcuts.links import joint_contexts
from despur.training.head_fit import Recipe
from despur.training.logistic import Linear
from despur.training.trials import Trials

FORMAT_VERSION = 1
_PROBE = Recipe(penalty=0.1, even_classes=False)
_MOST_ILLUSTRATED = 12


def make_results(experiment: Experiment, into: Path) -> None:
    dataset, shortcuts = experiment.dataset, experiment.shortcuts
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": dataset.class_names,
        "training_images": len(experiment.split.trained) + len(experiment.split.unseen),
        "images_looked_at": len(experiment.split.trained),
        "findings": [
            summary_of(each, dataset.class_names, not experiment.is_scan and each in shortcuts.treated)
            for each in shortcuts.findings
        ],
        "checked": shortcuts.checked,
        "not_checked": list(shortcuts.not_checked),
        "why_not_checked": shortcuts.not_checked,
        "part_of_class": shortcuts.part_of_class,
        "group_gaps": _probe_gaps(experiment),
        "spurious": experiment.spurious.spurious,
        "notices": [*dataset.notices, *experiment.split.notices],
        "scored": None,
        "models": {},
    }
    if not experiment.is_scan:
        training = read_json(experiment.out / TRAINING / "training.json")
        results["recipe"] = training["recipe"]
        results["choices"] = [{"what": what, "why": why} for what, why in training["choices"]]
        for finding, effect in zip(results["findings"], training["effects"], strict=True):
            finding["effect"] = effect
        if dataset.test:
            _score_models(experiment, results, into)
    write_json(into / RESULTS, results)
    write_json(
        into / EVIDENCE,
        [
            evidence_for(each, experiment.images, experiment.dataset.relative)
            for each in shortcuts.findings[:_MOST_ILLUSTRATED]
        ],
    )


def _score_models(experiment: Experiment, results: dict[str, Any], into: Path) -> None:
    dataset, (source, contexts), predictions = experiment.dataset, _contexts(experiment), _predictions(experiment)
    confounded = [each.name for each in experiment.shortcuts.findings if each.grade == "confounded"]
    results["scored"] = {"split": experiment.split.scored_as, "images": len(dataset.test), "groups": source}
    results["scored"] |= {"confounded_by": confounded} if confounded else {}
    truth = [dataset.class_names[sample.label] for sample in dataset.test]
    for model, answers in predictions.items():
        correct = [answer == name for answer, name in zip(answers, truth, strict=True)]
        scores = score(correct, list(zip(truth, contexts, strict=True)))
        results["models"][model] = {
            "mean": scores.mean.as_json(),
            "worst_group": scores.worst.as_json(),
            "groups": [
                {"class": name, "context": context, **scores.groups[name, context].as_json()}
                for name, context in sorted(scores.groups)
            ],
        }
        if source == "given" and model != "zero-shot" and (gap := widest_gap(scores)):
            results["group_gaps"].append({"model": model, "images": experiment.split.scored_as, **gap})
    if unscored := sorted(set(dataset.class_names) - set(truth)):
        results["notices"].append(
            f"The scores say nothing of {len(unscored):,} class(es) with no scored image, such as {unscored[0]!r}."
        )
    rows = zip(
        map(experiment.dataset.relative, (sample.path for sample in dataset.test)),
        truth,
        contexts,
        *predictions.values(),
        strict=True,
    )
    write_table(into / PREDICTIONS, ["path", "label", "group", *predictions], rows)


def _probe_gaps(experiment: Experiment) -> list[dict[str, Any]]:
    """A plain probe's gap between the user's groups: out of fold, and in a scan on the test images too."""
    images, dataset, gaps = experiment.images, experiment.dataset, []
    rows, problem = torch.arange(len(images.labels)), images.whole_problem()
    answers = {}
    if dataset.train[0].group:
        trials = Trials(problem, images.folds, images.labels)
        answers["held-out training"] = [dataset.train[row] for row in trials.rows.tolist()], trials.logits(_PROBE)
    if experiment.is_scan and dataset.test:
        features = experiment.encoder.features([sample.path for sample in dataset.test], WHOLE)
        answers[experiment.split.scored_as] = list(dataset.test), problem.solve(rows, _PROBE)({"whole": features})
    for where, (samples, logits) in answers.items():
        correct = [answer == sample.label for answer, sample in zip(logits.argmax(1).tolist(), samples, strict=True)]
        if gap := widest_gap(score(correct, [(dataset.class_names[each.label], str(each.group)) for each in samples])):
            gaps.append({"model": "plain", "images": where, **gap})
    return gaps


def _contexts(experiment: Experiment) -> tuple[str, list[str]]:
    samples = experiment.dataset.test
    if all(sample.group is not None for sample in samples):
        return "given", [str(sample.group) for sample in samples]
    if links := [finding.link for finding in experiment.shortcuts.treated if finding.grade != "linked"]:
        contexts, names = joint_contexts(links, experiment.images.all_labels)
        return "inferred", [names[context] for context in contexts[len(experiment.dataset.train) :].tolist()]
    return "classes", [""] * len(samples)


def _predictions(experiment: Experiment) -> dict[str, list[str]]:
    dataset, paths = experiment.dataset, [sample.path for sample in experiment.dataset.test]
    zero_shot = Linear(experiment.images.class_vectors, torch.zeros(len(dataset.class_names)))
    labels = {"zero-shot": zero_shot.predict(experiment.encoder.many_features(paths, WHOLE))}
    for model in ("plain", "shielded"):
        classifier = read_classifier(
            experiment.out / TRAINING / model, experiment.task, lambda name: experiment.object_encoder
        )
        labels[model] = classifier.labels(paths)
    return {model: [dataset.class_names[label] for label in own.tolist()] for model, own in labels.items()}
