package main

// A mutant is the broker with one safeguard taken out.
type mutant struct {
	name     string
	file     string
	old, new string // old stands in the file exactly once
	caughtBy []check
}

// A check is a test, and what it says when it fails for the right reason.
type check struct {
	folder, test string
	says         string // a regular expression
}

const crash = "integration/crash"

func ledgerCounts(fault string) check {
	return check{crash, "TestCrashLedgerFindsNothingLostResurrectedReorderedOrRepeated", fault + `:[1-9]`}
}

var (
	realSync   = check{crash, "TestAnswerFollowsTheRealSync", "the answer came before the sync"}
	failedSync = check{crash, "TestFailedSyncIsNeverConfirmed", "got <nil>, want a refusal"}
)

func compaction(says string) check {
	return check{crash, "TestCompactedFileIsSyncedBeforeAndAfterItTakesOver", says}
}

var mutants = []mutant{
	{
		name: "nobody waits for the sync",
		file: "core/internal/journal/journal.go", old: "return uint64(seq) <= j.synced.Load()", new: "return true",
		caughtBy: []check{{"core", "TestConfirmationWaitsForTheSync", `"\+"`}, realSync, failedSync, ledgerCounts("lost")},
	},
	{
		name: "the log is not synced",
		file: "store/wal.go", old: "syncData(w.file)", new: "nil",
		caughtBy: []check{realSync, failedSync},
	},
	{
		name: "bbolt does not sync",
		file: "store/file.go", old: "NoSync:         s.scratch", new: "NoSync: true",
		caughtBy: []check{realSync, failedSync},
	},
	{
		name: "bbolt does not sync after a compaction",
		file: "store/compaction.go", old: "next.NoSync = p.db.NoSync\n\tif !next.NoSync", new: "if !p.db.NoSync",
		caughtBy: []check{compaction("the answer came before the sync")},
	},
	{
		name: "a compaction does not sync its copy",
		file: "store/compaction.go", old: "next.Sync()", new: "error(nil)",
		caughtBy: []check{compaction("without a sync on each side")},
	},
	{
		name: "the folder is not synced",
		file: "store/store.go", old: "return s.folder.Sync()", new: "return nil",
		caughtBy: []check{compaction("without a sync on each side")},
	},
	{
		name: "a purge sets no fence",
		file: "core/fence.go", old: "q.fence = max(q.fence, b.ids.Last())", new: "",
		caughtBy: []check{{"core", "TestCoreAgreesWithTheModel", `\[rapid\] failed`}, ledgerCounts("resurrected")},
	},
	{
		name: "the fence is not stored",
		file: "core/queue.go", old: "Fence: q.fence,", new: "",
		caughtBy: []check{
			{"integration/rules", "TestPurgeHoldsAcrossAKillJustAfterItAnswers", "messages held: got [1-9]"},
			ledgerCounts("resurrected"),
		},
	},
	{
		name: "nobody waits for another partition's sync",
		file: "core/cluster_commit.go", old: "seq != 0", new: "false && seq != 0",
		caughtBy: []check{{"core", "TestConfirmationWaitsForTheSyncOfEveryPartition", `the socket got "\+"`}},
	},
	{
		name: "an outbox record is applied each time that it comes",
		file: "core/cluster_outbox.go", old: "id > conn.peer.received", new: "true",
		caughtBy: []check{{"core", "TestOutboxRecordWhoseReceiptIsLostIsNotAppliedTwice", "holds [2-9]"}},
	},
	{
		name: "a purge does not reach other partitions' buffers",
		file: "core/fence.go", old: "err = b.topology.recall(q)", new: "",
		caughtBy: []check{{"core", "TestPurgeReachesWhatWaitsInOtherPartitions", "the report is"}},
	},
	{
		name: "a purge answers before its sync",
		file: "core/broker.go", old: "return b.store.Sync(ctx)", new: "return nil",
		caughtBy: []check{{"core", "TestPurgeAnswersOnlyOnceItsFenceIsSynced", "the number of answers"}, realSync}, // the ledger would need a kill before anybody else's sync
	},
}
