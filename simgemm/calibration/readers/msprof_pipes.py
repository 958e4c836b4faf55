"""PipeUtilization.csv of `msprof op`: one launch, with a row for each of its blocks."""

from statistics import fmean

from simgemm.calibration.readers.reader import FOREIGN_COUNTERS, Reader, Record, fits_task
from simgemm.support.errors import SimgemmError
from simgemm.support.tables import Row, read_table

_PIPES = ("cube", "mte1", "mte2", "fixpipe")
_CORE_TIME, _TASK_TIME = "aic_time(us)", "Task Duration(us)"


class PipeUtilizationReader(Reader):
    title = "a PipeUtilization table of msprof"
    signature = ("block_id", "sub_block_id")

    def rows(self) -> list[Row]:
        """The first block stands for the launch."""
        if missing := [f"--{name}" for name in "mnk" if name not in self.given]:
            raise SimgemmError(
                f"{self.table.path} is {self.title}, which does not say what was run. "
                f"Give {', '.join(missing)}, and the types, layouts and tiling."
            )
        self.table.require(_CORE_TIME)
        return self.table.rows[:1]

    def record(self, row: Row) -> Record:
        blocks = [(block, time_us) for block in self.table.rows if (time_us := _number(block, _CORE_TIME))]
        if not blocks:
            raise SimgemmError(f"No block in {self.table.path} ran on a cube core.")
        record: Record = {"tiling_known": "tile_m" in self.given}
        # The file's own ratios divide by the core's time in some versions and by the task's in others.
        for pipe in _PIPES:
            column = f"aic_{pipe}_time(us)"
            if any(_number(block, column) is not None for block, _ in blocks):
                record[f"busy.{pipe}"] = fmean(
                    (_number(block, column) or 0) / time_us for block, time_us in blocks
                )
        path = self.table.path
        basics = path.with_name(path.name.replace("PipeUtilization", "OpBasicInfo"))
        if basics != path and basics.is_file():
            tasks = read_table(basics, [_TASK_TIME, "Op Name"]).rows
            if len(tasks) == 1 and (time_us := _number(tasks[0], _TASK_TIME)):
                if not fits_task(max(block_us for _, block_us in blocks), time_us):
                    self.remarks[FOREIGN_COUNTERS] += 1
                    record = {"tiling_known": record["tiling_known"]}
                return record | {"time_us": time_us}
        if len(blocks) > self.arch.cores:
            self.remarks[
                "only the pipe shares are used: with more blocks than cores, the time needs OpBasicInfo"
            ] += 1
            return record
        return record | {"time_us": max(time_us for _, time_us in blocks), "time_kind": "max_core"}


def _number(row: Row, column: str) -> float | None:
    return None if row.text(column) in ("NA", "N/A") else row.number(column)
