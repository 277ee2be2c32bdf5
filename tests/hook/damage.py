"""Seeded damage to a file's bytes, for fuzzing both the Python and the C that read it."""

import random


def damaged(sound, seed, count):
    chance = random.Random(seed)

    def harm():
        # Half of the damage goes near the start, where a large file has all that matters.
        at = chance.randrange(chance.choice([len(sound), min(len(sound), 100)]))
        before, after = sound[:at], sound[at + 1 :]
        length = chance.choice([1, 8, 64])
        return chance.choice(
            [
                before,
                before + after,
                before + bytes([sound[at] ^ 1 << chance.randrange(8)]) + after,
                before + chance.randbytes(length) + sound[at + length :],
                before + chance.choice([b"\0", b"\xff", b"9", b"\n"]) * length + sound[at + length :],
                sound + chance.randbytes(chance.choice([1, 5000])),
                chance.randbytes(len(sound)),
                chance.choice([b"\0", b"\xff"]) * len(sound),
            ]
        )

    while count:
        if (data := harm()) != sound:
            count -= 1
            yield data
