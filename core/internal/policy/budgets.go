package policy

// Budgets divide limits.memory among the places where messages wait.
type Budgets struct {
	QueueMemory  int64 // queues keep messages in memory up to this use; 0 is no limit
	LoadedMemory int64 // up to this use, a large message from disk stays in memory until its client has read it
	BufferMemory int64 // past this use, buffers take little more; 0 is no limit
	WindowBytes  int64 // a queue longer than this leaves its stored messages on disk
	JournalBytes int64 // written but not yet committed, for each journal
	BufferBytes  int64 // a subscription with no backlog
	SendBytes    int64 // offered by queues to one client but not yet written
	WritingBytes int64 // once writers hold this much, each client gets little at a time; 0 is no limit
	ParkingBytes int64 // one client's blocked publishes
	CacheWeight  int64 // the topic index's cache of destinations
}

func divideMemory(limit int64) Budgets {
	share := func(fraction, most int64) int64 {
		if limit == 0 {
			return most
		}
		return min(limit/fraction, most)
	}
	var writing int64
	if limit > 0 {
		writing = max(limit/8, 4<<20)
	}
	return Budgets{
		WritingBytes: writing,
		QueueMemory:  limit / 8 * 5,
		LoadedMemory: limit / 16 * 11,
		BufferMemory: limit / 4 * 3,
		WindowBytes:  share(8, 8<<20),
		JournalBytes: share(16, 4<<20),
		BufferBytes:  share(4, 16<<20),
		SendBytes:    share(32, 512<<10),
		ParkingBytes: share(8, 4<<20),
		CacheWeight:  max(share(512, 1<<20), 4096),
	}
}
