package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

var otherBinary = flag.String("broker", "", "test the binary at this absolute path, rather than one built from the checkout")

// Root returns the folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Binary returns the path of the broker, built from this checkout, with the
// race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	if *otherBinary != "" {
		return *otherBinary
	}
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var findRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("finding the checkout: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

// build keeps the binary in the checkout, where all test packages share it:
// go build leaves one that is up to date alone.
var build = sync.OnceValues(func() (string, error) {
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	dir, args := filepath.Join(root, "bin", "test"), []string{"build", "-buildvcs=false"}
	if RaceDetector() {
		dir, args = dir+"-race", append(args, "-race")
	}
	if err := errors.Join(os.MkdirAll(dir, 0o750), listSources(root)); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()

	path := filepath.Join(dir, "bridge")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	cmd := exec.CommandContext(context.Background(), "go", append(args, "-o", path, "./cmd/bridge")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the broker: %w\n%s", err, out)
	}
	return path, nil
})

// RaceDetector reports whether the tests, and so the broker, have it.
func RaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// listSources opens the broker's source folders. go test notes what a test
// opens, and so does not answer from its cache once the broker has changed.
func listSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		switch entry.Name() {
		case ".git", "bin", "data", "dist", "integration", "node_modules":
			if entry.IsDir() {
				return fs.SkipDir
			}
		}
		return nil
	})
}
