//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A row is one trial's figures, ours first.
type row struct {
	trial
	figures []figure
}

// A figure is the runs of one trial on one server.
type figure struct {
	server   string
	values   []float64
	unsynced bool
	err      error
}

func (f figure) median() float64 {
	sorted, n := slices.Sorted(slices.Values(f.values)), len(f.values)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

// spread returns half the distance from the lowest run to the highest, as a percentage of the median.
func (f figure) spread() float64 {
	if f.median() == 0 {
		return 0
	}
	return 50 * (slices.Max(f.values) - slices.Min(f.values)) / math.Abs(f.median())
}

func (f figure) describe(u unit) string {
	if f.err != nil {
		return "failed: " + f.err.Error()
	}
	return fmt.Sprintf("%s ±%.0f%%", u.format(f.median()), f.spread())
}

func (f figure) label() string {
	if f.unsynced {
		return f.server + " (no sync)"
	}
	return f.server
}

// format writes a value to three digits, since runs differ by more than that.
func (u unit) format(value float64) string {
	switch u {
	case p99Milliseconds:
		return fmt.Sprintf("%.2f ms", value)
	case kilobytesPerConnection:
		return fmt.Sprintf("%.1f KB", value)
	case cpuMicroseconds:
		return fmt.Sprintf("%.1f µs CPU", value)
	default:
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
		return message.NewPrinter(language.English).Sprintf("%.0f/s", rounded)
	}
}

// markdown returns a table with a line for each peer of each load.
func markdown(rows []row) string {
	var out strings.Builder
	out.WriteString("| Load | Bridge | Peer | Its figure | Bridge ÷ peer |\n|---|--:|---|--:|--:|\n")
	for _, r := range rows {
		cell := func(f figure) string {
			if f.err != nil {
				return "failed"
			}
			return f.describe(r.unit)
		}
		name, peers, ourCell, ourValue := r.name, r.figures, "", 0.0
		if f := peers[0]; f.server == ourName {
			peers, ourCell = peers[1:], cell(f)
			if f.err == nil {
				ourValue = f.median()
			}
		}
		if len(peers) == 0 {
			fmt.Fprintf(&out, "| %s | %s | | | |\n", name, ourCell)
		}
		for _, f := range peers {
			ratio := ""
			if ourValue > 0 && f.err == nil && f.median() > 0 {
				ratio = formatRatio(ourValue / f.median())
			}
			fmt.Fprintf(&out, "| %s | %s | %s | %s | %s |\n", name, ourCell, f.label(), cell(f), ratio)
			name, ourCell = "", ""
		}
	}
	return out.String()
}

func formatRatio(ratio float64) string {
	if ratio < 2 {
		return fmt.Sprintf("%.2f", ratio)
	}
	return fmt.Sprintf("%.1f", ratio)
}

// conditions says how the figures were taken.
func conditions(o options) string {
	model := runtime.GOARCH
	cpus, _ := os.ReadFile("/proc/cpuinfo") // without it, the architecture must do
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); match != nil {
		model = string(match[1])
	}
	text := fmt.Sprintf("Each figure is the median of %d × %v, ± half the range. Rates count deliveries. Server and load share %d cores (%s).",
		o.runs, o.length, runtime.NumCPU(), model)
	if disk := new(unix.Statfs_t); unix.Statfs(o.dir, disk) == nil && disk.Type == unix.TMPFS_MAGIC {
		text += " The servers' files were in memory, where a sync costs nothing: choose a disk with -dir."
	}
	return text
}
