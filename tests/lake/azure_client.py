"""Usage: ENDPOINT KEY [FOLDER]. Make the container and print a SAS token, or copy it."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from azure.storage.blob import ContainerClient, generate_container_sas


def main() -> None:
    endpoint, key, *folder = sys.argv[1:]
    credential = {"account_name": "site", "account_key": key}
    container = ContainerClient(endpoint, "points", credential, retry_total=0)
    if not folder:
        container.create_container()
        expiry = datetime.now(UTC) + timedelta(hours=1)
        print(generate_container_sas("site", "points", key, None, "wl", expiry))
        return
    for name in container.list_blob_names():
        copy = Path(folder[0], name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(container.download_blob(name).readall())


if __name__ == "__main__":
    main()
