"""Adds to each given wheel the licences of the system libraries that it holds, as their Debian packages state them."""

import base64
import hashlib
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

# These are compiled in, so the wheel has no file that names them.
HEADER_PACKAGES = ["libasio-dev", "libcli11-dev", "libdlpack-dev", "nlohmann-json3-dev", "pybind11-dev"]
COMMON_LICENCES = Path("/usr/share/common-licenses")


def package_of(library: str) -> str | None:
    if shutil.which("dpkg-query") is None:
        return None
    # auditwheel puts a hash into the name of each library that it copies.
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library)
    found = subprocess.run(["dpkg-query", "--search", f"*/{name}"], capture_output=True, text=True, check=False)
    return found.stdout.partition(":")[0] or None


def licence_texts(libraries: list[str]) -> dict[str, bytes]:
    packages = {library: package_of(library) for library in libraries} | {name: name for name in HEADER_PACKAGES}
    texts = {}
    for part, package in packages.items():
        notice = Path(f"/usr/share/doc/{package}/copyright")
        if package is None or not notice.is_file():
            print(f"warning: {part}: no licence text is found; add it before you pass the wheel on", file=sys.stderr)
            continue
        texts[package] = notice.read_bytes()
        for name in re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", notice.read_text(errors="replace")):
            if (COMMON_LICENCES / name).is_file():
                texts[f"{COMMON_LICENCES.name}/{name}"] = (COMMON_LICENCES / name).read_bytes()
    return texts


def record_line(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}"


def add_licences(wheel: Path) -> None:
    draft = wheel.with_suffix(".draft")
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as new:
        paths = [PurePosixPath(name) for name in old.namelist()]
        record = next(path for path in paths if path.match("*.dist-info/RECORD"))
        lines = old.read(str(record)).decode().splitlines()
        for entry in old.infolist():
            if entry.filename != str(record):
                new.writestr(entry, old.read(entry))
        for name, text in sorted(licence_texts([path.name for path in paths if path.match("*.libs/*")]).items()):
            target = record.parent / "licenses/bundled" / name
            if target not in paths:
                new.writestr(str(target), text)
                lines.append(record_line(str(target), text))
        new.writestr(old.getinfo(str(record)), "\n".join(lines) + "\n")
    draft.replace(wheel)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        add_licences(Path(argument))
