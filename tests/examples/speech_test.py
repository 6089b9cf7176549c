"""The speech example with the real wav2vec2, on the recordings of pocketsphinx-testdata."""

import difflib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import tenon

RECORDINGS = Path(os.environ["TENON_RECORDINGS"])
LINES = re.findall(r"<s> (.*) </s> \((.*)\)", (RECORDINGS / "transcription").read_text())
TRUTH = {RECORDINGS / f"{name}.wav": words.upper().split() for words, name in LINES}
SHORT = min(TRUTH, key=lambda path: path.stat().st_size)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("wav2vec2")
    subprocess.run([sys.executable, "examples/speech/export.py", made], check=True)
    return made


def speech(folder, *files, status=0):
    command = ["examples/speech/speech", "--model", folder, *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    found = re.findall(r":([A-Z' ]*)  \(confidence (.*)\)", done.stdout)
    return [(words.split(), float(confidence)) for words, confidence in found], done.stderr


def count_matches(truth, heard):
    return sum(b.size for b in difflib.SequenceMatcher(None, truth, heard).get_matching_blocks())


def test_downloaded_model_reads_70_of_71_words_and_adds_none(folder):
    results, _ = speech(folder, *TRUTH)
    heard = [word for words, _ in results for word in words]
    assert count_matches(sum(TRUTH.values(), []), heard) == len(heard) == 70
    assert all(0.9 < confidence <= 1 for _, confidence in results)


def test_downloaded_model_reads_any_format_rate_and_channel_count(folder, tmp_path):
    sound, _ = soundfile.read(SHORT)
    files = []
    for name, rate, channels in (("a.flac", 44100, 2), ("b.mp3", 48000, 2), ("c.wav", 22050, 6)):
        copies = np.tile(resample_poly(sound, rate, 16000)[:, None], channels)
        copies[:, 0] = 0
        soundfile.write(tmp_path / name, copies, rate)
        files.append(tmp_path / name)
    assert [words for words, _ in speech(folder, *files)[0]] == [TRUTH[SHORT]] * 3


def test_downloaded_model_reads_across_windows(folder, tmp_path):
    sound = np.concatenate([soundfile.read(path)[0] for path in TRUTH])
    soundfile.write(tmp_path / "long.wav", np.tile(sound, 2), 16000)
    ((heard, _),) = speech(folder, tmp_path / "long.wav")[0]
    assert count_matches(2 * sum(TRUTH.values(), []), heard) >= 138 and len(heard) <= 142


def test_downloaded_model_goes_on_after_a_bad_file(folder, tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    soundfile.write(tmp_path / "nan.wav", np.full(9000, np.nan), 16000, "FLOAT")
    (tmp_path / "text.wav").write_text("no sound")
    names = ("missing.wav", "text.wav", "nan.wav", "empty.wav")
    results, errors = speech(folder, *(tmp_path / name for name in names), SHORT, status=1)
    assert [words for words, _ in results] == [[], TRUTH[SHORT]]
    assert all(f"{name}: " in errors for name in names[:3])


def test_a_token_that_is_given_twice_is_refused(tmp_path):
    (tmp_path / "vocab.json").write_text('{"<pad>": 0, "A": 1, "<pad>": 2}')
    assert "'<pad>' is given twice" in speech(tmp_path, SHORT, status=1)[1]


def test_downloaded_vocabulary_as_editors_save_it(folder, tmp_path):
    (tmp_path / "model.onnx").symlink_to(folder / "model.onnx")
    vocabulary = Path(shutil.copy(folder / "vocab.json", tmp_path))
    text = vocabulary.read_text()
    vocabulary.write_text(text.replace(",", ",\r\n"), "utf-8-sig")
    assert speech(tmp_path, SHORT)[0][0][0] == TRUTH[SHORT]
    vocabulary.write_text(text.replace("}", ",\n}"))
    message = speech(tmp_path, SHORT, status=1)[1]
    assert "vocab.json: it is not valid JSON: trailing comma is not allowed, at line 1" in message


def test_downloaded_model_takes_a_minute_of_sound_in_1_gib(folder):
    import torch

    sound = {"input_values": torch.randn(1, 60 * 16000)}
    logits = tenon.Model(folder / "model.onnx").run(sound, budget=1 << 30)["logits"]
    assert logits.shape == (1, 2999, 32) and logits.isfinite().all()
