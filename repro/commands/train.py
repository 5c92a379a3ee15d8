"""`uav-repro train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.commands import options
from repro.errors import ReproError
from repro.recipe import SNAPSHOT_SECONDS


def train(
    net: Annotated[
        str,
        Argument(
            help="bdig, ganet, another row's net (a folder of prototxt/), a solver.prototxt, or a run to fine-tune."
        ),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")],
    data: options.Data = None,
    profile: options.Profile = None,
    vgg: options.Vgg = None,
    resnet: options.Resnet = None,
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="For a solver.prototxt: weights to start from.")
    ] = None,
    one_class: options.OneClass = False,
    iterations: options.Iterations = None,
    batch: options.Batch = None,
    size: Annotated[
        int | None,
        Option(
            min=64, max=8192, help="Resize each frame's longer side to this. Default: chosen from the boxes' sizes."
        ),
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    device: options.Device = "auto",
    exact: options.Exact = False,
    snapshot_seconds: Annotated[float, Option(min=0, help="The time between snapshots.")] = SNAPSHOT_SECONDS,
    score: Annotated[bool, Option(help="End with the score on the data set's test split.")] = True,
) -> None:
    """Train one net. After an interruption, the same command goes on from the last snapshot.

    \b
    uav-repro train bdig --data ~/my-voc --out runs/mine
    uav-repro train runs/mine --data ~/new-site --out runs/tuned
    uav-repro train models/refinedet/solver.prototxt --weights vgg.caffemodel --out runs/job
    """
    from repro import machine
    from repro.backbones.pretrained import Pretrained
    from repro.data.load import load_dataset
    from repro.data.verification import verify
    from repro.families import NETS
    from repro.families.files import net_of_folder
    from repro.run_folder import RunFolder, find_run
    from repro.training.caffe_job import caffe_job
    from repro.training.fine_tuning import fine_tuning_job
    from repro.training.outcome import held_out_score, plot_loss
    from repro.training.train import train as run_job

    compute = options.make_compute(device, exact)
    changes = {"iterations": iterations, "batch": batch, "size": size}
    start, run = RunFolder(find_run(net)), RunFolder(out)
    if net not in NETS and start.info_file.is_file():
        _refuse("a run that is fine-tuned", profile=profile, vgg=vgg, resnet=resnet, weights=weights)
        if out.resolve().is_relative_to(start.path.resolve()):
            raise ReproError(f"--out {out}: fine-tuning leaves {net} as it is; name a new folder outside it")
        given = {name: value for name, value in changes.items() if value is not None}
        job = fine_tuning_job(start, load_dataset(data, one_class), given, seed or 0, one_class).on(compute)
    elif net in NETS or Path(net).is_dir():
        net = net if net in NETS else net_of_folder(Path(net))
        _refuse(net, weights=weights)
        if not (vgg and resnet):  # the other backbone's weights alone would be ignored
            _refuse(net, **{"resnet": resnet} if NETS[net].backbone == "vgg16" else {"vgg": vgg})
        setup = options.make_setup(data, profile, one_class, {"vgg16": vgg, "resnet50": resnet}, changes, compute)
        job = setup.job(net, seed or 0)
    elif Path(net).is_file():
        _refuse("a solver.prototxt", profile=profile, batch=batch, size=size, seed=seed)
        _refuse("a solver.prototxt that is given --vgg", resnet=vgg and resnet)
        if one_class and not data:
            raise ReproError("--one-class needs --data: a solver's own LMDB is read as it is")
        backbone = Pretrained("vgg16", vgg) if vgg else Pretrained("resnet50", resnet) if resnet else None
        job = caffe_job(
            Path(net), load_dataset(data, one_class) if data else None, weights, backbone, iterations, one_class
        ).on(compute)
    else:
        raise ReproError(f"{net}: neither a run, a solver file nor one of the nets {', '.join(NETS)}")
    if job.dataset:
        verify(job.dataset)
    run_job(job, run, snapshot_seconds)
    if not machine.RANK:
        print(f"Trained: {out}", flush=True)
        print(f"The loss: {plot_loss(run)}", flush=True)
        if score and job.dataset and job.info.preprocessing:
            print(held_out_score(run, job.dataset, compute))


def _refuse(subject: str, **given: object) -> None:
    for name, value in given.items():
        if value is not None:
            raise ReproError(f"--{name} does not apply to {subject}")
