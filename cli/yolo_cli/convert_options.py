"""The options of the commands that read label sources."""

from typing import Annotated

from typer import Option

from yolodata.ingest.options import Exif, Frame, Origin

ClassesOption = Annotated[list[str] | None, Option(metavar="A,B", help="Keep only these classes, in this order.")]
FormatOption = Annotated[str, Option(metavar="NAME", help="Read only this label format, such as voc, coco or yolo.")]
BackgroundOption = Annotated[bool, Option("--background", help="Take images with no labels as containing no objects.")]
UnlabeledOption = Annotated[bool, Option("--unlabeled", help="Keep images with no labels, but never train on them.")]
KeepCaseOption = Annotated[bool, Option("--keep-case", help="Keep 'Cat' and 'cat' as separate classes.")]
EncodingOption = Annotated[str | None, Option(help="The encoding of files that do not declare theirs, such as gbk.")]
OriginOption = Annotated[Origin, Option(help="The pixel convention of the coordinates.")]
FrameOption = Annotated[Frame, Option(help="Whose size the boxes refer to, where the two differ.")]
ExifOption = Annotated[Exif, Option(help="How images with an EXIF orientation were shown while labeling.")]
WorkersOption = Annotated[int | None, Option(min=1, metavar="N", help="Number of processes. [default: all cores]")]
SchedulerOption = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
