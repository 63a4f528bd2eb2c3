package server

import (
	"fmt"
	"log/slog"
	"os"
)

func newLogger(format string, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		options.ReplaceAttr = asText
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// asText writes addresses and durations in JSON as they read in text, not as their fields or nanoseconds.
func asText(_ []string, a slog.Attr) slog.Attr {
	if text, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
		return slog.String(a.Key, fmt.Sprint(text))
	}
	return a
}

func logLevel(name string) (level slog.Level) {
	_ = level.UnmarshalText([]byte(name)) // config takes only slog's names
	return level
}
