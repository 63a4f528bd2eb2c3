package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"

	bolt "go.etcd.io/bbolt"

	"bridge/core"
	"bridge/integration/storetest"
	"bridge/internal/binenc"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, Options{})
	must(t, err)
	return s
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) core.Store {
		s := openStore(t, t.TempDir())
		t.Cleanup(func() { must(t, s.Close()) })
		return s
	})
}

func TestLockedFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir)
	defer s.Close()
	if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), "locked by another process") {
		t.Fatalf("got %v", err)
	}
}

// within runs step on the first partition of the store in dir, or returns why that does not open.
func within(t *testing.T, dir string, step func(*partition) error) error {
	t.Helper()
	s := openStore(t, dir)
	defer s.Close()
	if _, err := s.Open(0); err != nil {
		return err
	}
	p := s.partitions[0]
	defer func() { must(t, p.Close()) }()
	return step(p)
}

func body(id uint64) []byte { return bytes.Repeat([]byte(strconv.FormatUint(id, 10)+" "), 100) }

func adding(from, to uint64) *core.Batch {
	b := &core.Batch{State: []core.State{{Key: strconv.FormatUint(from, 10), Value: body(from)}}}
	for id := from; id < to; id++ {
		m := &core.Message{ID: id, To: core.QueueAddress("q"), Body: body(id)}
		b.Messages = append(b.Messages, core.Stored{Message: m, Holds: []core.Hold{{Queue: 2}}})
	}
	return b
}

func releasing(from, to uint64) *core.Batch {
	b := new(core.Batch)
	for id := from; id < to; id++ {
		b.Changes = append(b.Changes, core.Change{ID: id, Hold: core.Hold{Queue: 2}, Release: true})
	}
	return b
}

// readAll reads a partition as a broker would, and returns how many messages and state records are right.
func readAll(p *partition) (right int, err error) {
	state, err := p.State()
	if err != nil {
		return 0, err
	}
	var ids []uint64
	if err := p.Messages(func(s *core.Summary) { ids = append(ids, s.ID) }); err != nil {
		return 0, err
	}
	loaded := make([]*core.Message, len(ids))
	err = p.Load(ids, loaded)
	for i, m := range loaded {
		if m != nil && bytes.Equal(m.Body, body(ids[i])) {
			right++
		}
	}
	return right + len(state), err
}

func holds(t *testing.T, dir string, want int) {
	t.Helper()
	must(t, within(t, dir, func(p *partition) error {
		right, err := readAll(p)
		if right != want {
			t.Errorf("%d messages and records are whole, want %d", right, want)
		}
		return err
	}))
}

func TestCompactionKeepsWhatIsCommittedMeanwhile(t *testing.T) {
	dir := t.TempDir()
	rounds := uint64(0)
	must(t, within(t, dir, func(p *partition) error {
		p.started.Do(func() {}) // this test takes each step itself
		must(t, p.Commit(adding(1, 40_001)))
		must(t, p.Commit(releasing(5001, 35_001)))
		before := p.size()
		_, _ = p.startCompaction() // forgets the peak
		c, err := p.startCompaction()
		must(t, err)
		var old *bolt.DB
		for ; old == nil; rounds++ {
			must(t, p.Commit(releasing(1+10*rounds, 11+10*rounds)))
			must(t, p.Commit(releasing(35_001+10*rounds, 35_011+10*rounds)))
			must(t, p.Commit(adding(50_000+20*rounds, 50_020+20*rounds)))
			old, err = p.advance(c)
			must(t, err)
		}
		if rounds < 4 || p.size() > before/2 {
			t.Errorf("%d steps took the file from %d to %d bytes", rounds, before, p.size())
		}
		must(t, old.Close())
		return p.Commit(adding(60_000, 60_001))
	}))
	holds(t, dir, 10_000+1+int(rounds)+2)
}

func TestBackupIsConsistentWhileCommitsGoOn(t *testing.T) {
	var file bytes.Buffer
	must(t, within(t, t.TempDir(), func(p *partition) error {
		must(t, p.Commit(adding(1, 1001)))
		var writer sync.WaitGroup
		return p.store.Backup(&file, func(int64) {
			writer.Go(func() { must(t, p.Commit(releasing(1, 501))); must(t, p.Commit(adding(2001, 2101))) })
			writer.Wait()
		})
	}))
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, FileName), file.Bytes(), 0o600))
	holds(t, dir, 1001)
}

const sampleRecords = 300 + 3

// sample returns a closed store's file, without its unused end.
func sample(t *testing.T) []byte {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		for from := uint64(1); from < 300; from += 100 {
			must(t, p.Commit(adding(from, from+100)))
		}
		return nil
	}))
	file, err := os.ReadFile(filepath.Join(dir, FileName))
	must(t, err)
	must(t, view(filepath.Join(dir, FileName), func(tx *bolt.Tx, _ int64) error { file = file[:tx.Size()]; return nil }))
	return file
}

// checkDamaged holds that a file gives all that was written, or an error that names it and leaves it alone.
func checkDamaged(t *testing.T, dir string, file []byte) (salvaged int) {
	t.Helper()
	path := filepath.Join(dir, FileName)
	must(t, os.WriteFile(path, file, 0o600))
	var right int
	err := within(t, dir, func(p *partition) (err error) { right, err = readAll(p); return err })
	if err == nil && right != sampleRecords || err != nil && !strings.Contains(err.Error(), path) {
		t.Fatalf("%d of %d records are whole, and the error is %v", right, sampleRecords, err)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(after, file) {
		t.Fatalf("the file was changed; the error was %v", err)
	}
	if err == nil || strings.Contains(err.Error(), "newer release") {
		return right
	}
	to := filepath.Join(dir, "salvaged")
	report, err := Salvage(dir, to)
	must(t, err)
	if len(report.Damage) == 0 {
		t.Fatal("verifying found no damage")
	}
	salvaged = int(report.Messages + report.Records)
	holds(t, to, salvaged)
	must(t, os.RemoveAll(to))
	return salvaged
}

func TestFlippedBitIsReportedOrHarmless(t *testing.T) {
	t.Parallel()
	whole, dir, random := sample(t), t.TempDir(), rand.New(rand.NewPCG(1, 2))
	damaged, salvaged := 0, 0
	for i := range 300 {
		file := bytes.Clone(whole)
		at := random.IntN(len(file))
		if i%3 > 0 {
			at = at/pageSize*pageSize + random.IntN(64) // where bbolt keeps its structure
		}
		file[at] ^= 1 << random.IntN(8)
		if n := checkDamaged(t, dir, file); n < sampleRecords {
			damaged, salvaged = damaged+1, salvaged+n
		}
	}
	if damaged < 50 || salvaged < damaged*sampleRecords*3/4 {
		t.Fatalf("%d flips did damage, and left %d records on average", damaged, salvaged/max(damaged, 1))
	}
}

func TestPageThatLeadsBackToItselfIsReported(t *testing.T) {
	file, dir := sample(t), t.TempDir()
	checkDamaged(t, dir, file)
	must(t, view(filepath.Join(dir, FileName), func(tx *bolt.Tx, _ int64) error {
		root := uint64(tx.Bucket(bucketNames[bodyBucket]).Root())
		binary.NativeEndian.PutUint64(file[root*pageSize+pageHeaderBytes+3*branchBytes+branchChildAt:], root)
		return nil
	}))
	if checkDamaged(t, dir, file) == sampleRecords {
		t.Fatal("the damage went unnoticed")
	}
}

func TestTruncatedFileIsReported(t *testing.T) {
	t.Parallel()
	whole, dir := sample(t), t.TempDir()
	for _, size := range []int{0, 100, pageSize, 4 * pageSize, len(whole) / 2, len(whole) - pageSize, len(whole) - 1} {
		checkDamaged(t, dir, whole[:size])
		if err := within(t, dir, func(*partition) error { return nil }); err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("a file of %d bytes gave %v", size, err)
		}
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		return p.db.Update(func(tx *bolt.Tx) error { return tx.Bucket(metaBucket).Put(formatKey, []byte("2")) })
	}))
	if err := within(t, dir, func(*partition) error { return nil }); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Fatalf("got %v", err)
	}
}

// FuzzRecords seals its input, so that it gets past the checksums to the decoders.
func FuzzRecords(f *testing.F) {
	key := idKey(7)
	b := block{id: 7, members: []member{{id: 7, length: 9}, {id: 9, length: 5, topic: "t", holds: []core.Hold{{Queue: 2, Due: 5}}}}}
	f.Add(appendMessage(nil, storetest.FullMessage(7))[checksumBytes:])
	f.Add(b.append(nil, key)[checksumBytes:])
	f.Add(appendState(nil, key, core.State{Key: "k", Value: []byte("v")})[checksumBytes:])
	f.Add(appendBatch(nil, &core.Batch{Messages: adding(7, 8).Messages, Changes: releasing(1, 3).Changes, State: []core.State{{Key: "k"}}}))
	f.Fuzz(func(t *testing.T, content []byte) {
		if batch, err := readBatch(binenc.NewReader(content)); err == nil {
			if again, err := readBatch(binenc.NewReader(appendBatch(nil, batch))); err != nil || !reflect.DeepEqual(again, batch) {
				t.Fatalf("%+v came back as %+v: %v", batch, again, err)
			}
		}
		record := append(reserveChecksum(nil), content...)
		seal(record, key)
		if m, err := readMessage(record, 7); err == nil {
			if again, err := readMessage(appendMessage(nil, m), 7); err != nil || !bytes.Equal(again.Body, m.Body) || !reflect.DeepEqual(again.Headers, m.Headers) {
				t.Fatalf("%+v came back as %+v: %v", m, again, err)
			}
		}
		if s, err := readState(key, record); err == nil && len(s.Key)+len(s.Value) >= len(content) {
			t.Fatalf("%d bytes gave %q", len(content), s)
		}
		var b, again block
		if b.read(key, record) == nil {
			if err := again.read(key, b.append(nil, key)); err != nil || len(again.members) != len(b.members) {
				t.Fatalf("%+v came back as %+v: %v", b, again, err)
			}
		}
	})
}

func TestCompactionGetsPastARecordLargerThanItsStep(t *testing.T) {
	must(t, within(t, t.TempDir(), func(p *partition) error {
		p.started.Do(func() {}) // this test takes each step itself
		must(t, p.Commit(&core.Batch{State: []core.State{{Key: "will", Value: make([]byte, 2*copyStepBytes)}}}))
		db, err := p.store.createFile(p.path + copySuffix)
		must(t, err)
		c := &compaction{db: db}
		for range 3 {
			must(t, p.read(c.step))
		}
		if c.bucket != bucketCount {
			t.Errorf("three steps got no further than bucket %d", c.bucket)
		}
		return db.Close()
	}))
}

func TestBatchThatEmptiesTheStoreMayChangeWhatIsGone(t *testing.T) {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		must(t, p.Commit(adding(1, 2001))) // several pages of the index
		return p.Commit(releasing(1, 2002))
	}))
	holds(t, dir, 1)
}

// A broker that starts with its clock set back goes on from the highest id that is still stored.
func TestIDOfAReleasedMessageCanBeUsedAgain(t *testing.T) {
	dir := t.TempDir()
	must(t, within(t, dir, func(p *partition) error {
		must(t, p.Commit(adding(1, 41)))
		must(t, p.Commit(releasing(38, 41)))
		must(t, p.Commit(adding(38, 41)))
		if right, err := readAll(p); right != 42 {
			t.Errorf("%d messages and records are whole, want 42: %v", right, err)
		}
		return p.Commit(releasing(37, 41))
	}))
	holds(t, dir, 38)
}

func TestPagesThatABackupHeldAreRoomOnceItEnds(t *testing.T) {
	must(t, within(t, t.TempDir(), func(p *partition) error {
		must(t, p.Commit(adding(1, 2001)))
		full := p.Used()
		must(t, p.store.Backup(io.Discard, func(int64) {
			var writer sync.WaitGroup
			writer.Go(func() { must(t, p.Commit(releasing(1, 2001))) })
			writer.Wait()
		}))
		if p.Used() > full/4 {
			t.Errorf("%d of %d bytes still count as used", p.Used(), full)
		}
		return nil
	}))
}

func TestScratchKeepsNoFileOfAPartitionThatIsNotOpen(t *testing.T) {
	dir := t.TempDir()
	expectNone := func() {
		t.Helper()
		if files, _ := filepath.Glob(filepath.Join(dir, "*.db")); len(files) > 0 {
			t.Fatalf("%s are left", files)
		}
	}
	err := os.WriteFile(filepath.Join(dir, "bridge-2.db"), []byte("left by a crash"), 0o600)
	s, openErr := Open(dir, Options{Scratch: true})
	if err = errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	expectNone()
	p, err := s.Open(1)
	if err == nil {
		err = p.Close()
	}
	if err != nil {
		t.Fatal(err)
	}
	expectNone()
}
