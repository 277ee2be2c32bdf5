#pragma once

/* Writes one line to standard error, in one piece and without touching the program's stdio. */
__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);
