"""The tables of published studies, which the project does not ship."""

import numpy as np
import pandas as pd

from compsmc.data.downloads import own_folder


def read_columns(name: str) -> dict[str, np.ndarray]:
    """Returns the columns of the file `name` under COMPSMC_DATA/reference."""
    folder = own_folder()
    if folder is None or not (path := folder / "reference" / name).is_file():
        raise FileNotFoundError(f"Set COMPSMC_DATA to a folder that holds reference/{name}.")
    return {title: column.to_numpy() for title, column in pd.read_csv(path).items()}
