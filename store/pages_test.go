package store

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
)

func TestVerifyReportsAListOfFreePagesThatBboltWouldRefuse(t *testing.T) {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error { return p.Commit(adding(1, 4)) }))
	path := filepath.Join(dir, FileName)
	file, err := os.ReadFile(path)
	must(t, err)
	for meta := range metaPages {
		list := binary.NativeEndian.Uint64(file[meta*pageSize+metaFreelistAt:])
		file[list*pageSize+pageFlagsAt+1] |= 16
	}
	must(t, os.WriteFile(path, file, 0o600))
	if report, err := Verify(dir); err != nil || len(report.Damage) == 0 {
		t.Errorf("got %+v and %v", report, err)
	}
}
