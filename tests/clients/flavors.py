"""Lets one test drive either client."""

import asyncio

import boxserve


class Awaited:
    """AsyncClient with the blocking client's manners, on an event loop of its own."""

    def __init__(self, *arguments, **options):
        self._client = boxserve.AsyncClient(*arguments, **options)
        self._runner = asyncio.Runner()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **options: self._runner.run(method(*arguments, **options))

    def stream(self, *arguments, **options):
        return self._each(self._client.stream(*arguments, **options))

    def track(self, *arguments, **options):
        return self._each(self._client.track(*arguments, **options))

    def _each(self, results):
        run = self._runner.get_loop().run_until_complete
        try:
            while (result := run(anext(results, None))) is not None:
                yield result
        finally:
            run(results.aclose())

    def __enter__(self):
        self._runner.run(self._client.__aenter__())
        return self

    def __exit__(self, *exception):
        self._runner.run(self._client.__aexit__(*exception))
        self._runner.close()
