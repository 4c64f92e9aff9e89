"""Run by `make test-distributed`, which needs Java."""

import dask.dataframe
import pytest
from pyspark.sql import SparkSession

from tests.logs.sources import every_check


# First of all, since Java is started by a fork, which is unsafe once JAX has threads.
@pytest.fixture(scope="module", autouse=True)
def spark(tmp_path_factory):
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        yield spark


@every_check
def test_dask(check):
    check(lambda rows: dask.dataframe.from_pandas(rows.reset_index(drop=True), npartitions=3))


@every_check
def test_spark(check, spark, tmp_path):
    def source(rows):
        rows.to_parquet(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet", index=False)
        return spark.read.parquet(str(path)).repartition(3)

    check(source)
