package harness

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
)

// LastRelease is the commit of the release from which the upgrade is tested, and the version that its binary reports.
const LastRelease = "dc60f24"

// LastReleaseBinary returns the path of that release's broker. It is built once, from the repository's history.
func LastReleaseBinary(t testing.TB) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("building the release %s: %v", LastRelease, err)
		}
	}
	dir := filepath.Join(Root(t), "bin", "test-"+LastRelease)
	check(os.MkdirAll(dir, 0o750))
	lock := flock.New(filepath.Join(dir, "lock"))
	check(lock.Lock())
	defer lock.Close()

	path := filepath.Join(dir, "bridge.exe") // Windows needs the suffix, and no other system minds it
	if _, err := os.Stat(path); err == nil {
		return path
	}
	archive, err := exec.CommandContext(t.Context(), "git", "-C", Root(t), "archive", "--format=zip", LastRelease).Output()
	if err != nil {
		t.Fatalf("git archive %s: %v; this test needs git and the whole history (git fetch --unshallow)", LastRelease, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(err)
	source := t.TempDir()
	check(os.CopyFS(source, files))

	// Under another name first, so that a build that is interrupted leaves nothing that passes for the binary.
	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-trimpath",
		"-ldflags=-X bridge/internal/version.release="+LastRelease, "-o", path+".partial", "./cmd/bridge")
	build.Dir = source
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the release %s: %v\n%s", LastRelease, err, out)
	}
	check(os.Rename(path+".partial", path))
	return path
}
