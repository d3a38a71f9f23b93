"""Tables in Azure's blob store."""

from harness.azurite import ACCOUNT, CONTAINER, client_environment, running_azurite
from harness.upkeep import write_logs


def test_a_table_lives_on_azurite_under_both_kinds_of_url(weir, readers, tmp_path, monkeypatch):
    short = f"az://{CONTAINER}/shop/events"
    full = f"abfss://{CONTAINER}@{ACCOUNT}.dfs.core.windows.net/shop/events"
    with running_azurite(tmp_path) as azurite:
        for variable, value in client_environment(azurite.port).items():
            monkeypatch.setenv(variable, value)

        model = write_logs(weir, full)
        readers.expect(azurite.download(short, tmp_path / "with-logs"), model.rows())
        weir.run("compact", short, "--schedule")
        weir.run("sync", full, "--iceberg")
        weir.run("verify", full)

        readers.expect(azurite.download(short, tmp_path / "compacted"), model.rows())
        assert weir.run("files", full).stdout.startswith(f"{full}/x/")
