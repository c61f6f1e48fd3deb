"""The studies that `compare` can run. To add one, write its function and list it here."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from clickwise.errors import UserError
from clickwise.evaluation.sections import Cell, Section, Table
from clickwise.studies import ling, probe, zhang
from clickwise.studies.runner import ExperimentRunner
from clickwise.studies.variants import Finding, UnanswerableError
from clickwise.system.settings import suggestion

# The models that a study is of: from each group, the first that is being compared.
RECURRENT = (("zhang-rnn",), ("gru", "rnn"))
BASELINE = (("bing-nn",),)
ANSWERS = {True: "yes", False: "no", None: "cannot tell"}


@dataclass(frozen=True)
class Study:
    title: str
    claim: str
    method: str
    subjects: tuple[tuple[str, ...], ...]
    function: Callable[[ExperimentRunner, str], Finding]

    def run(self, runner: ExperimentRunner, model: str) -> Finding:
        try:
            return self.function(runner, model)
        except UnanswerableError as reason:
            return Finding(f"Not measured, because {reason}.")

    def section(self, findings: Mapping[str, Finding]) -> Section:
        """`findings` are by model."""
        tables = [table for finding in findings.values() for table in finding.tables]
        charts = [chart for finding in findings.values() for chart in finding.charts]
        sentences = dict.fromkeys(
            f"On this log, for {model}: {ANSWERS[found.holds]}. {found.sentence}" if found.tables else found.sentence
            for model, found in findings.items()
        )
        return Section(self.title, self.method if tables else "", tables, charts, list(sentences), self.claim)


STUDIES = {
    "sequence": Study(
        "Does a recurrent network beat a plain one?",
        "Zhang: the RNN beats both the NN and the LR, with RIG 0.2616 against 0.2376 and 0.223 (Table 2).",
        "The three zhang- models have the same inputs. So have nn and gru or rnn, while lr sees no counters and no "
        "history. Top first is part of the mainline.",
        RECURRENT,
        zhang.sequence,
    ),
    "state": Study(
        "What is the recurrent state worth?",
        "Zhang: the RNN is worse without its state. Its RIG falls from 0.2616 to 0.1895.",
        "The trained network scores every row as if it were the head of its sequence. Its features stay as they are.",
        RECURRENT,
        zhang.state,
    ),
    "history": Study(
        "Does a longer history help?",
        "Zhang: the RNN's lead grows as histories go from 100 to 500 impressions (Figure 7).",
        "Each user's first impressions only build up the state, and the rows after them are measured.",
        RECURRENT,
        zhang.history,
    ),
    "unfolding": Study(
        "How many unfolding steps?",
        "Zhang: accuracy rises up to 3 steps, and is best there.",
        "The network is trained again with errors sent back through at most this many impressions. "
        "Each update also takes in that many more rows, so there are fewer updates.",
        RECURRENT,
        zhang.unfolding,
    ),
    "keys": Study(
        "What should a sequence follow?",
        "Zhang, as future work and with no figure: another key may beat the user.",
        "The network is trained again with one state for each value of the key. Its features stay as they are.",
        RECURRENT,
        zhang.keys,
    ),
    "layers": Study(
        "Do stacked recurrent layers help?",
        "Zhang, as future work and with no figure: more layers may beat one.",
        "The network is trained again with more recurrent layers of the same size.",
        RECURRENT,
        zhang.layers,
    ),
    "visits": Study(
        "What has the model learned of a visit?",
        "Zhang: an ad is clicked again more often after a long visit than after one of under 20 seconds (Figure 1).",
        "The log's last users see their last top ad again, then skip it, leave after 5 seconds or stay for 300, and "
        "meet it once more after a pause. These are the model's beliefs, which `analyze` can check against the log. "
        "State alone is the change one page later, with every feature held as after no click.",
        RECURRENT,
        probe.visits,
    ),
    "ensembles": Study(
        "Which ensemble beats the Bing baseline?",
        "Ling: the network boosted by trees (nn+gbdt) is the best ensemble, and gains nearly 0.9% of AUC.",
        "Here the deep network and all eight ensembles have the baseline's features, and nn is the baseline itself.",
        BASELINE,
        ling.ensembles,
    ),
    "position": Study(
        "Should position be kept apart?",
        "Ling, with no figure: position kept apart beats position mixed in (Section 2.3).",
        "Position is mixed in as an input like any other, or kept apart: its prior is added to the log odds, or it "
        "multiplies the probability. These figures are at the logged positions, "
        "so they do not show how well each variant ranks ads for the top one.",
        BASELINE,
        ling.position,
    ),
    "size": Study(
        "Does more training data help boosting?",
        "Ling: boosting gains more from more data, up to nearly 0.9% of AUC.",
        "The network and its trees learn from a share of the users. Counters and LRs still see every row.",
        BASELINE,
        ling.size,
    ),
}


def overview(findings: Mapping[str, Mapping[str, Finding]]) -> Section:
    """`findings` are by study and model."""
    rows: list[list[Cell]] = [
        [STUDIES[study].claim, "; ".join(f"{model}: {ANSWERS[each.holds]}" for model, each in found.items())]
        for study, found in findings.items()
    ]
    text = "A difference counts only if it is beyond noise. Each study's figures are further down."
    table = Table("Zhang et al. (2014) and Ling et al. (2017)", ["The paper's claim", "On this log"], rows)
    return Section("Do the papers' findings hold here?", text, [table])


def plan_studies(names: Sequence[str] | None, models: Collection[str]) -> list[tuple[str, str]]:
    """Each study to run, with a model to run it of. Without `names`, all the studies of these `models`."""
    pairs = []
    for name in STUDIES if names is None else dict.fromkeys(names):
        if name not in STUDIES:
            raise UserError(
                f"There is no study '{name}'.{suggestion(name, STUDIES)} Choose from: {', '.join(STUDIES)}."
            )
        groups = STUDIES[name].subjects
        subjects = [model for group in groups for model in [m for m in group if m in models][:1]]
        pairs += [(name, model) for model in subjects or ([] if names is None else groups[0][:1])]
    return pairs
