// Package scale measures what the broker spends on many sessions, queues, clients and topics.
// Each benchmark runs at two sizes. At ten times the size, its cpu-ms may rise at most fifteenfold.
//
//	go test ./integration/scale -bench . -benchtime 3x
package scale
