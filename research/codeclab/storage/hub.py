"""Single files from the Hugging Face hub, with a plain message for each way that can fail."""

import re
from pathlib import Path
from typing import Literal

from codeclab.errors import CodeclabError, one_line

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", re.ASCII)
_TIMEOUT_SECONDS = 10


class HubUnreachableError(CodeclabError):
    """The hub gave no answer, and the file is not in the local cache."""


def is_repository(name: str) -> bool:
    """Whether `name` has the form `owner/name` or `owner/name@revision`."""
    return _REPOSITORY.fullmatch(name) is not None


def fetch(repository: str, *filenames: str) -> Path | None:
    """Download the first of `filenames` that the repository has, or give None if it has none.

    Downloads show progress and are cached. The cache serves when the hub is out of reach, or
    refuses for a rate limit or an expired token.
    """
    import huggingface_hub as hf
    from huggingface_hub import errors

    repo, _, pinned = repository.partition("@")
    revision = pinned or None
    cached = {name: _in_cache(repo, name, revision) for name in filenames}
    cache_suffices = any(cached.values()) or None not in cached.values()
    failure: BaseException | None = None
    for filename in sorted(filenames, key=lambda name: cached[name] is False):
        commit, fault = _ask(repo, filename, revision)
        # The client would ask again, and then find the same.
        if commit and isinstance(held := cached[filename], Path) and commit in held.parts:
            return held
        # The client waits out a rate limit, but it also retries a dead network for half a minute.
        refused = isinstance(fault, errors.HfHubHTTPError)
        local = fault is not None and (cache_suffices or not refused)
        if local and cached[filename] is False:
            continue
        try:
            return Path(
                hf.hf_hub_download(repo, filename, revision=revision, local_files_only=local)
            )
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.GatedRepoError:
            raise CodeclabError(
                f"{repository}: the hub repository is gated; accept its terms and run "
                "`hf auth login`"
            ) from None
        except errors.RevisionNotFoundError:
            raise CodeclabError(f"{repository}: the hub has no such revision; check it") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise CodeclabError(
                f"{repository}: neither a local path nor a repository on the hub; check the "
                "spelling, or run `hf auth login` if it is private"
            ) from None
        except Exception as error:  # the client's transport, and so its errors, vary by release
            failure = fault or error.__cause__ or error
    if failure is None:
        return None
    raise HubUnreachableError(
        f"{repository}: not a local path, and cannot be fetched from the hub "
        f"({one_line(failure)}); check the connection, or download it elsewhere and give its folder"
    )


def _in_cache(repo: str, filename: str, revision: str | None) -> Path | Literal[False] | None:
    """False if the cache records that the repository lacks the file; None if it knows nothing."""
    import huggingface_hub as hf

    try:
        found = hf.try_to_load_from_cache(repo, filename, revision=revision)
    except hf.errors.HFValidationError:
        return None
    return None if found is None else isinstance(found, str) and Path(found)


def _ask(repo: str, filename: str, revision: str | None) -> tuple[str | None, Exception | None]:
    """One request, with no retries: the commit that has the file, and why there was no answer."""
    import huggingface_hub as hf

    try:
        url = hf.hf_hub_url(repo, filename, revision=revision)
        return hf.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash, None
    except hf.errors.RemoteEntryNotFoundError:
        return None, None
    except Exception as error:
        return None, error
