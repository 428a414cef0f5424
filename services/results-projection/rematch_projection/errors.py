"""The errors that the API returns as problem details."""


class ApiError(Exception):
    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code


def build_not_found_error(noun: str, name: str) -> ApiError:
    return ApiError(404, "not_found", f"There is no {noun} {name!r}.")
