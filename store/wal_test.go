package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/core"
	"bridge/integration/storetest"
)

// A crashingStore's partitions close as a crash would leave them, with their recent batches only in the log.
type crashingStore struct{ *Store }

type crashingPartition struct{ *partition }

func (s crashingStore) Open(number int) (core.Partition, error) {
	if _, err := s.Store.Open(number); err != nil {
		return nil, err
	}
	p := s.partitions[number]
	p.started.Do(func() {})
	return crashingPartition{p}, nil
}

func (p crashingPartition) Close() error {
	p.failure = errCalledOff
	return p.partition.Close()
}

// Load hides the released messages that linger after a crash, as they may not after a close.
func (p crashingPartition) Load(ids []uint64, into []*core.Message) error {
	held := make(map[uint64]bool)
	if err := p.Messages(func(s *core.Summary) { held[s.ID] = true }); err != nil {
		return err
	}
	err := p.partition.Load(ids, into)
	for i, id := range ids {
		if !held[id] {
			into[i] = nil
		}
	}
	return err
}

func TestConformanceAcrossCrashes(t *testing.T) {
	storetest.Run(t, func(t *testing.T) core.Store {
		s := openStore(t, t.TempDir())
		t.Cleanup(func() { must(t, s.Close()) })
		return crashingStore{s}
	})
}

// crashed returns a folder with 10 messages and a record in bbolt, and three
// entries in the log: 10 more and a record, a release of 5 of each ten, and again 10 and a record.
func crashed(t *testing.T) (dir string, log []byte, ends []int64) {
	t.Helper()
	dir = t.TempDir()
	s := openStore(t, dir)
	defer s.Close()
	p, err := crashingStore{s}.Open(0)
	must(t, err)
	must(t, p.Commit(adding(1, 11)))
	for _, batch := range []*core.Batch{adding(11, 21), releasing(6, 16), adding(21, 31)} {
		must(t, p.Commit(batch))
		ends = append(ends, s.partitions[0].wal.end)
	}
	must(t, p.Close())
	log, err = os.ReadFile(logIn(dir))
	must(t, err)
	return dir, log, ends
}

func logIn(dir string) string { return walPath(filepath.Join(dir, FileName)) }

func TestCrashKeepsWhatOnlyTheLogHas(t *testing.T) {
	dir, _, _ := crashed(t)
	report, err := Salvage(dir, filepath.Join(dir, "copy"))
	must(t, err)
	if report.Messages != 20 || report.Records != 3 || len(report.Damage) > 0 {
		t.Errorf("got %+v", report)
	}
	holds(t, filepath.Join(dir, "copy"), 23)
	holds(t, dir, 23)

	must(t, within(t, dir, func(p *partition) error { return p.Commit(releasing(1, 2)) }))
	if _, err := os.Stat(logIn(dir)); err == nil {
		t.Error("a clean stop left the log behind")
	}
	holds(t, dir, 22)
}

func TestEntryThatACrashCutShortIsLeftOutWhole(t *testing.T) {
	dir, log, ends := crashed(t)
	for _, cut := range []int64{ends[1] + 3, ends[1] + entryHeader, ends[2] - 100} {
		torn := bytes.Clone(log)
		clear(torn[cut:])
		must(t, os.WriteFile(logIn(dir), torn, 0o600))
		holds(t, dir, 12)
	}
}

// A power failure may keep a later page of the log and lose an earlier one, if neither was synced.
func TestLazyCommitsOutlastACrashAndAPowerFailureCutsThemOffAtTheFirstGap(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir)
	opened, err := crashingStore{s}.Open(0)
	must(t, err)
	p := s.partitions[0]
	must(t, p.Commit(adding(1, 11)))
	var ends []int64
	for from := uint64(11); from < 41; from += 10 {
		if synced, err := p.CommitLazily(adding(from, from+10)); synced || err != nil {
			t.Fatalf("a lazy commit was synced (%v)", err)
		}
		ends = append(ends, p.wal.end)
	}
	must(t, errors.Join(opened.Close(), s.Close()))
	log, err := os.ReadFile(logIn(dir))
	must(t, err)
	for _, c := range []struct{ from, to, messages int64 }{{0, 0, 40}, {ends[0], ends[1], 20}, {ends[1] - 9, ends[1], 20}, {0, 20, 10}} {
		torn := bytes.Clone(log)
		clear(torn[c.from:c.to])
		must(t, os.WriteFile(logIn(dir), torn, 0o600))
		if report, err := Verify(dir); err != nil || len(report.Damage) > 0 || report.Messages != c.messages {
			t.Errorf("without bytes %d to %d: got %+v and %v, want %d messages", c.from, c.to, report, err, c.messages)
		}
	}
}

func TestLogThatFillsQuicklyGrowsWithinItsBoundAndStillOutlastsACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // No time passes in here, however slow the disk is.
		dir := t.TempDir()
		s, err := Open(dir, Options{Limit: 64 << 20, LogMemory: 8 << 20})
		must(t, err)
		s.SetLimit(16 << 20)
		p, err := crashingStore{s}.Open(0)
		must(t, err)
		must(t, p.Commit(adding(1, 11))) // The log starts with 128 KB.
		s.SetLimit(64 << 20)
		const batches = 40
		for i := range uint64(batches) {
			must(t, p.Commit(adding(11+50*i, 61+50*i)))
		}
		must(t, errors.Join(p.Close(), s.Close()))
		if info, err := os.Stat(logIn(dir)); err != nil || info.Size() != 512<<10 {
			t.Fatalf("the log is %+v (%v)", info, err)
		}
		holds(t, dir, 11+51*batches)
	})
}

func TestLargeBatchGoesToTheLogOnlyWhileConsumersKeepUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, err := Open(dir, Options{LogMemory: 8 << 20})
		must(t, err)
		p, err := crashingStore{s}.Open(0)
		must(t, err)
		inLog := func(batch *core.Batch) bool {
			must(t, p.Commit(batch))
			return p.(crashingPartition).recent.weight > 0
		}
		must(t, p.Commit(adding(1, 2)))
		if inLog(adding(2, 2000)) {
			t.Error("a backlog that only grows is written twice")
		}
		next := adding(2000, 3000)
		next.Changes = releasing(1, 1000).Changes
		if estimateBytes(next) <= s.growthStep()/4 || !inLog(next) {
			t.Errorf("a batch of %d bytes with releases is small, or has gone to bbolt", estimateBytes(next))
		}
		must(t, errors.Join(p.Close(), s.Close()))
		holds(t, dir, 2000+3)
	})
}

func TestDamagedLogIsReportedAndLeftAsItIs(t *testing.T) {
	dir, log, ends := crashed(t)
	flipped := func(at int64) []byte {
		b := bytes.Clone(log)
		b[at] ^= 4
		return b
	}
	for name, c := range map[string]struct {
		log      []byte
		salvaged int64
	}{
		"mark":      {flipped(2), 15},
		"length":    {flipped(markBytes + 2), 15},
		"body":      {flipped(ends[0] - 500), 15},
		"release":   {flipped(ends[1] - 5), 30},
		"truncated": {log[:ends[1]], 10},
		"missing":   {nil, 10},
	} {
		must(t, os.RemoveAll(logIn(dir)))
		if c.log != nil {
			must(t, os.WriteFile(logIn(dir), c.log, 0o600))
		}
		if err := within(t, dir, func(*partition) error { return nil }); err == nil || !strings.Contains(err.Error(), logIn(dir)) {
			t.Errorf("%s: opening gave %v", name, err)
		}
		if report, err := Verify(dir); err != nil || len(report.Damage) != 1 || report.Messages != c.salvaged {
			t.Errorf("%s: verifying gave %+v and %v, want %d messages", name, report, err, c.salvaged)
		}
		if after, _ := os.ReadFile(logIn(dir)); !slices.Equal(after, c.log) {
			t.Errorf("%s: the log was changed", name)
		}
	}
}

func TestRestoredBackupIgnoresTheLogBesideIt(t *testing.T) {
	var backup bytes.Buffer
	must(t, within(t, t.TempDir(), func(p *partition) error {
		must(t, p.Commit(adding(1, 4)))
		must(t, p.Commit(adding(4, 7))) // to the log
		return p.store.Backup(&backup, func(int64) {})
	}))
	dir, _, _ := crashed(t)
	must(t, os.WriteFile(filepath.Join(dir, FileName), backup.Bytes(), 0o600))
	holds(t, dir, 8)
}

func TestCommitsGoOnIfTheLogCannotBeMade(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(logIn(dir), 0o700))
	must(t, within(t, dir, func(p *partition) error {
		must(t, p.Commit(adding(1, 4)))
		return p.Commit(adding(4, 7))
	}))
	holds(t, dir, 8)
}

func TestFoldFindsAMessageBehindPagesThatItHasEmptied(t *testing.T) {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		p.started.Do(func() {}) // nothing is folded in between
		must(t, p.Commit(adding(1, 4001)))
		must(t, p.Commit(releasing(1001, 3001))) // to the log
		large := adding(5001, 6001)
		large.Changes = releasing(1000, 1001).Changes
		return p.Commit(large)
	}))
	holds(t, dir, 1999+1000+2)
}
