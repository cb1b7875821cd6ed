"""Over random sequences of file changes and commands, the manifest agrees with a simple model of the user's work."""

import copy
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import yolodata
from tests.dataset_files import write_labels, write_sample
from yolodata.ingest.merge import merge_sources
from yolodata.storage.undo import undo_write
from yolodata.transforms import corrections
from yolodata.transforms.editor import ManifestEditor

CLASSES = ("cat", "dog", "bird")
CHOICE = st.integers(0, 1000)


@dataclass(frozen=True)
class Labels:
    """One box per class. `x2` identifies the version."""

    x2: int
    is_predicted: bool


@dataclass
class Row:
    source_labels: Labels
    x2: int
    label_source: str
    id: str | None = None
    split: str | None = None


@dataclass
class Model:
    rows: dict[str, Row] = field(default_factory=dict)
    """By file stem."""
    class_names: dict[str, str] = field(default_factory=lambda: {name: name for name in CLASSES})
    dropped_stems: set[str] = field(default_factory=set)


class ManifestRules(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.parent_directory = os.getcwd()
        os.chdir(tempfile.mkdtemp(dir="."))
        self.directories = {"main": "voc", "extra": "extra"}
        self.files = {"main": {}, "extra": {}}
        self.seeds = {}
        self.model, self.history = Model(), []
        self.counter = 0

    def teardown(self):
        directory = os.getcwd()
        os.chdir(self.parent_directory)
        shutil.rmtree(directory)

    def next_number(self):
        self.counter += 1
        return self.counter

    def save_labels(self, source, stem, is_predicted):
        labels = self.files[source][stem] = Labels(20 + self.next_number(), is_predicted)
        objects = [(name, 2, 20 * index, labels.x2, 20 * index + 15) for index, name in enumerate(CLASSES)]
        write_labels(f"{self.directories[source]}/{stem}", *objects, predicted=is_predicted)

    def add_file(self, source, is_predicted=False, seed=None):
        stem = str(self.next_number())
        self.seeds[stem] = int(stem) if seed is None else seed
        write_sample(f"{self.directories[source]}/{stem}", self.seeds[stem])
        self.save_labels(source, stem, is_predicted)

    def begin_write(self):
        self.history.append(copy.deepcopy(self.model))

    def read_source(self, source):
        self.begin_write()
        for stem, labels in self.files[source].items():
            row, label_source = self.model.rows.get(stem), "predicted" if labels.is_predicted else "file"
            if row is None and stem not in self.model.dropped_stems:
                self.model.rows[stem] = Row(labels, labels.x2, label_source)
            elif row and row.source_labels != labels and (not labels.is_predicted or row.label_source == "predicted"):
                row.source_labels, row.x2, row.label_source = labels, labels.x2, label_source

    def choose_stem(self, choice):
        return list(self.model.rows)[choice % len(self.model.rows)]

    @initialize()
    def convert_first(self):
        for _ in range(6):
            self.add_file("main")
        self.add_file("extra", is_predicted=True)
        self.convert()
        self.history.clear()

    @rule(source=st.sampled_from(["main", "extra"]), is_predicted=st.booleans())
    def add_image(self, source, is_predicted):
        self.add_file(source, is_predicted and source == "extra")

    @rule(choice=CHOICE)
    def add_copy(self, choice):
        self.add_file("main", seed=self.seeds[list(self.files["main"])[choice % len(self.files["main"])]])

    @rule(source=st.sampled_from(["main", "extra"]), choice=CHOICE, is_predicted=st.booleans())
    def relabel_file(self, source, choice, is_predicted):
        stem = list(self.files[source])[choice % len(self.files[source])]
        self.save_labels(source, stem, is_predicted and source == "extra")

    @rule()
    def rename_directory_and_convert(self):
        os.rename(self.directories["main"], new_name := f"voc{self.next_number()}")
        self.directories["main"] = new_name
        self.convert()
        self.history.clear()  # Earlier versions refer to the old directory.

    @rule()
    def convert(self):
        yolodata.convert(self.directories["main"])
        self.read_source("main")

    @rule()
    def merge(self):
        merge_sources(self.directories["extra"])
        self.read_source("extra")

    @rule(choice=CHOICE, should_drop=st.booleans())
    def edit_class(self, choice, should_drop):
        names = self.model.class_names
        source_name = list(names)[choice % len(names)]
        self.begin_write()
        if should_drop and len(names) > 1:
            yolodata.write_manifest(yolodata.edit_manifest("manifest.parquet", drop=[names.pop(source_name)]))
        else:
            rename = {names[source_name]: f"class{self.next_number()}"}
            yolodata.write_manifest(yolodata.edit_manifest("manifest.parquet", rename=rename))
            names[source_name] = rename[names[source_name]]

    @precondition(lambda self: len(self.model.dropped_stems) < 3)
    @rule(choice=CHOICE)
    def drop_image(self, choice):
        stem = self.choose_stem(choice)
        yolodata.write_manifest(yolodata.edit_manifest("manifest.parquet", drop_images=[f"{stem}.jpg"]))
        self.begin_write()
        del self.model.rows[stem]
        self.model.dropped_stems.add(stem)

    @rule(choice=CHOICE, should_flush=st.booleans())
    def correct_boxes(self, choice, should_flush):
        self.begin_write()
        row, editor = self.model.rows[self.choose_stem(choice)], ManifestEditor()
        index = editor.manifest.row_by_id[row.id]
        boxes = editor.manifest.get_boxes(index)
        row.x2, row.label_source = 20 + self.next_number(), "edited"
        boxes.xyxy[:, 2] = row.x2
        editor.apply([corrections.replace_boxes(editor.manifest, index, boxes)])
        if should_flush:
            editor.flush()

    @rule(replace=st.booleans(), seed=CHOICE)
    def split(self, replace, seed):
        replace = replace or all(row.split for row in self.model.rows.values())
        yolodata.write_manifest(yolodata.split_manifest("manifest.parquet", 0.2, 0.2, seed=seed, replace=replace))
        self.begin_write()
        for row in self.model.rows.values() if replace else ():
            row.split = None

    @precondition(lambda self: self.history)
    @rule()
    def undo(self):
        undo_write()
        self.model = self.history.pop()

    @invariant()
    def manifest_matches_the_model(self):
        manifest = yolodata.read_manifest()
        stems = [Path(path).stem for path in manifest.paths]
        assert sorted(stems) == sorted(self.model.rows)
        assert sorted(manifest.classes) == sorted(self.model.class_names.values())
        splits, label_sources = manifest.get_values("split"), manifest.get_values("label_source")
        splits_by_seed = {}
        for index, stem in enumerate(stems):
            row, boxes = self.model.rows[stem], manifest.get_boxes(index)
            assert manifest.image_file(index).is_file()
            assert [manifest.classes[label] for label in boxes.label] == list(self.model.class_names.values())
            assert (set(boxes.xyxy[:, 2]), label_sources[index]) == ({row.x2}, row.label_source)
            assert row.id in (None, manifest.ids[index]), "an id changed"
            assert row.split in (None, splits[index]), "a split changed"
            row.id, row.split = manifest.ids[index], splits[index]
            assert row.label_source != "predicted" or row.split in (None, "train")
            assert splits_by_seed.setdefault(self.seeds[stem], row.split) == row.split, "copies are in two splits"


TestManifestRules = ManifestRules.TestCase
TestManifestRules.settings = settings(
    settings.default, max_examples=15, stateful_step_count=20, phases=[Phase.generate]
)
