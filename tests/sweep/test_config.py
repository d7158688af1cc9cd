import dataclasses
import subprocess
import sys

import pytest

from rpvbnn.cli import main
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions
from rpvbnn.presets import CONFIG_DIR, METHODS, method_settings
from rpvbnn.projections.families import chosen_families
from rpvbnn.settings import Settings, flatten
from rpvbnn.sweep.config import compose_config, composed, to_settings
from rpvbnn.sweep.main import train
from rpvbnn.sweep.tracking.choice import chosen_loggers
from tests.release import surface


def choices(group):
    return sorted(path.stem for path in (CONFIG_DIR / group).glob("*.yaml"))


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_config_equals_its_settings(method):
    config = compose_config([f"method={method}"])
    assert to_settings(config) == method_settings(method)
    assert flatten(Settings().to_dict()).keys() <= flatten(config).keys()


@pytest.mark.parametrize(
    ("arguments", "method"),
    [
        ("data=file", "evidence"),
        ("+data._target_=tests.parts.Anything", "evidence"),
        ("data=file method=paper", "paper"),
        ("data=file method=guided", "guided"),
        *((f"data={name}", "paper") for name in choices("data") if name != "file"),
        ("experiment=gli_85", "paper"),
    ],
)
@pytest.mark.sampled
def test_a_users_own_data_default_to_evidence(arguments, method):
    families = method_settings(method).projection.families
    assert to_settings(compose_config(arguments.split())).projection.families == families
    assert surface.config(*arguments.split())["projection.families"] == list(families)


@pytest.mark.parametrize("flag", ["--cfg=job", "-c job"])
def test_every_spelling_of_cfg_prints_the_default_method(flag):
    assert "linear_path: true" in surface.printed("train", "data=file", *flag.split())


def test_every_projection_config_names_a_family():
    for name in choices("projection"):
        chosen_families(to_settings(compose_config([f"projection={name}"])).projection)


def test_the_command_line_wins_over_the_method():
    config = compose_config(["projection=gaussian", "weighting=equal", "method=guided"])
    changes = {"projection.families": ["gaussian"], "weighting.name": "equal"}
    assert to_settings(config) == method_settings("guided", changes)


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist"])
def test_the_image_sets_win_over_the_method(name):
    config = compose_config([f"data={name}", "method=guided"])
    settings = to_settings(config)
    assert config["data"]["name"] == name
    assert (settings.trainer.batch_size, settings.preprocess.scaling) == (512, "center")


@pytest.mark.parametrize("name", ["file", "gli_85", "smk_187", "adni"])
def test_tables_offer_every_read_option(name):
    data = compose_config([f"data={name}"])["data"]
    options = {field.name: data[field.name] for field in dataclasses.fields(ReadOptions)}
    assert data["name"] == name
    assert ReadOptions(**options) == ReadOptions()


@pytest.mark.parametrize("prefix", ["", "+"])
def test_an_experiment_overlays_the_config_and_may_sweep(prefix, runs, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/two.yaml").write_text(
        "# @package _global_\n"
        "defaults: [{override /projection: gaussian}]\n"
        "experiment: {note: free}\n"
        "hydra: {sweeper: {params: {projection.replicate: '0,1'}}}\n"
    )
    run = runs / "run"
    argv = run.argv(f"{prefix}experiment=two", "projection.dim=3", "averaging.refit=false")
    train([*argv, "--config-dir", "mine"])
    assert run.members[["family", "replicate"]].values.tolist() == [
        ["gaussian", 0],
        ["gaussian", 1],
    ]


def test_a_launcher_brings_its_preset():
    pytest.importorskip("submitit")
    with composed(["hydra/launcher=submitit_slurm", "hydra.launcher.mem_gb=3"]) as config:
        assert config.hydra.launcher.max_num_timeout > 0
        assert config.hydra.launcher.mem_gb == 3


def test_a_launcher_that_is_not_installed_names_its_extra(monkeypatch):
    from hydra.core.config_store import ConfigStore

    compose_config()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "ray.yaml", raising=False)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'):
        compose_config(["hydra/launcher=ray"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trainer.max_epoch=3", "did you mean 'trainer.max_epochs'"),
        ("-m projection.dim=1,2 projecton.dim=3", "did you mean 'projection.dim'"),
        ("+model.hiden=3", "did you mean 'model.hidden'"),
        ("data=simulate9", "choose from adni,"),
        ("data.intrinsic_dim=0", "data.intrinsic_dim must be an integer from 1 to 500"),
        ("data.noise=-1", "data.noise must be"),
        ("data.path=x.csv", "Try data=file"),
        ("data=file", "needs data.path"),
        ("data=file data.path=absent.csv", "There is no file"),
        ("data=gli_85", "Download GLI_85.mat from"),
        ("projection.dim=501", "number of features, 500"),
        ("-m projection.dim=range(499,502)", "got 501"),
        ("projection.dim=2.5", "got 2.5"),
        ("projection.replicate=-1", "projection.replicate must be"),
        ("projection.families=[tertiary]", "no projection family 'tertiary'"),
        ("-m trainer.lr=0.1,-1", "trainer.lr must be"),
        ("logger.mode=maybe", "offline, online or disabled"),
        ("+trainer.gradient_clip=1", "did you mean 'trainer.gradient_clip_val'"),
        ("trainer.precision=64", "write +trainer.precision"),
        ("+trainer.devices=2", "hydra/launcher spreads"),
        ("+trainer.precision=7", "The Trainer refuses"),
        ("+model._target_=torch.nn.Linaer", "cannot import torch.nn.Linaer"),
        ("+model._target_=rpvbnn.ProjectionModule", "Use module._target_"),
        ("+model._target_=tests.parts.TooWide", "has 5 outputs, but 2 classes need 1 or 2"),
        (
            "+model._target_=rpvbnn.nn.BayesMLP +model.hiden=3",
            "unexpected keyword argument 'hiden'",
        ),
        (
            "+model._target_=torch.nn.Linear +model.prior._target_=rpvbnn.nn.GaussianPrior",
            "no effect",
        ),
        ("+model.prior._target_=rpvbnn.nn.ScaleMixture", "cannot import rpvbnn.nn.ScaleMixture "),
        ("+model.prior.pi=0.2", "model.prior needs a class"),
        ("+optimizer._target_=torch.optim.RMSProp", "cannot import torch.optim.RMSProp"),
        ("+optimizer.momentum=0.9", "unexpected keyword argument 'momentum'"),
        ("+scheduler._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("+callbacks.a._target_=nowhere.Spy", "cannot import nowhere.Spy"),
        ("+callbacks.a._target_=builtins.dict", "must be a pytorch_lightning.Callback"),
        ("callbacks=early_stopping", "val/log_loss needs validation rows"),
        ("+projection._target_=tests.parts.transposed", "matrix of shape"),
        ("+projection._target_=tests.parts.Forgetful", "must keep its state in buffers"),
        ("+module._target_=tests.parts.Doubling", "predicts otherwise"),
        ("+data._target_=builtins.dict", "not a LightningDataModule"),
        ("+data._target_=tests.parts.Blobs data.embedding=axes", "unexpected keyword argument"),
        ("+logger._target_=pytorch_lightning.loggers.CsvLogger", "cannot import"),
        ("+logger.colour=red", "no key 'logger.colour'"),
        ("+weighting.prior._target_=torch.distributions.Poisson", "weighting.prior cannot"),
        ("data.val_size=2", "data.val_size must lie between"),
        ("-m trainer.lr=interval(0.1,1)", "hydra/sweeper=optuna"),
        ("+logger.wandb.nonsense=1", "wandb.init does not take it"),
        ("+logger.wandb.offline=false", "Set logger.mode=online"),
        ("logger=csv +logger.project=p", "not among the loggers"),
        ("+callbacks.a._target_=lightning.pytorch.Absent", "cannot import lightning.pytorch"),
        ("+callbacks.a.dirpath=${hydra:runtime.output_dir}", "Leave the key unset"),
        ("hydra.job.chdir=true", "share a process"),
        ("method=null", "one of its names"),
        ("shards=0", "shards must be"),
        ("seed=(", "Cannot read"),
        ("seed=${nowhere}", "nowhere"),
    ],
)
@pytest.mark.sampled
def test_bad_input_fails_in_a_line_and_leaves_nothing(arguments, message, runs, capsys):
    assert main(["train", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(runs.folder.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("model.hidden=0", 1),
        ("model.hidden=0 hydra/sweeper=basic", 1),
        ("model.hidden=0 hydra/sweeper=basic hydra/launcher=basic", 1),
        ("--help", 0),
        ("--cfg job", 0),
    ],
)
@pytest.mark.sampled
def test_help_and_bad_settings_do_not_wait_for_torch(arguments, status, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "rpvbnn", "train", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "hydra" in modules, "torch" in modules) == (status, True, False)


def test_an_experiment_may_choose_the_launcher_and_the_sweeper(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    choices = "[{override /hydra/launcher: basic}, {override /hydra/sweeper: basic}]"
    (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\ndefaults: {choices}\n")
    train(["experiment=mine", "--config-dir", str(tmp_path), "--cfg", "hydra"])
    printed = capsys.readouterr().out
    assert "BasicLauncher" in printed
    assert "BasicSweeper" in printed


def test_null_turns_loggers_and_callbacks_off():
    config = compose_config(["logger=null", "callbacks=null"])
    assert (chosen_loggers(config["logger"]), to_settings(config).callbacks) == ([], {})


def test_a_logger_gets_its_arguments():
    def chosen(*overrides):
        (spec,) = chosen_loggers(compose_config(overrides)["logger"])
        return spec

    lightnings = "+logger._target_=pytorch_lightning.loggers.WandbLogger"
    spec = chosen(lightnings, "+logger.version=abc", "logger.tags=one")
    assert (spec["id"], spec["tags"]) == ("abc", ["one"])
    # The arguments of Lightning's logger need that logger.
    assert chosen("+logger.wandb.prefix=a")["_target_"] is spec["_target_"]
    # A key is handed on even if it has the name and the default of one of W&B's.
    own = ("logger=none", "+logger._target_=pytorch_lightning.loggers.logger.DummyLogger")
    with pytest.raises(InputError, match="'mode'"):
        chosen(*own, "+logger.mode=offline")
