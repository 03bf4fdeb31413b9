from cmix._mixture.conjugate import Task
from cmix._typing import Array

def solve(task: Task, sparsities: Array, masses: Array) -> None: ...
