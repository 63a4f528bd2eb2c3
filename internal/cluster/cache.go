package cluster

import (
	"reflect"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"bridge/internal/clock"
)

// JetStream keeps each block of a stream in memory for 10 seconds after it was written. So a node's memory would
// follow its rate of writing, and not limits.memory. The time is a field of FileStoreConfig that no option reaches,
// so it is set by reflection, under NATS's own locks. Should a release of NATS rename a field on the way there,
// nothing would be set: nodes would take more memory, and a test would fail.

// cacheTime is long enough for the followers to read a block before it has to come from disk.
const cacheTime = 3 * followInterval

// keepCachesShort goes on until the node stops, since JetStream opens a stream anew whenever it has to repair it.
func (n *Node) keepCachesShort() {
	for running := true; running; running = clock.Sleep(n.stopping, cacheTime) {
		shortenCaches(n.server.Server)
	}
}

// shortenCaches sets cacheTime for the blocks that the server's streams begin from now on, and returns for how many streams.
func shortenCaches(s *server.Server) (count int) {
	var account reflect.Value
	var streams []reflect.Value
	withField(reflect.ValueOf(s.GlobalAccount()), "js", reflect.Pointer, func(js reflect.Value) { account = js.Elem() })
	withField(account, "streams", reflect.Map, func(byName reflect.Value) {
		for _, stream := range byName.Seq2() {
			streams = append(streams, stream)
		}
	})
	for _, stream := range streams {
		var files reflect.Value
		withField(stream, "store", reflect.Interface, func(store reflect.Value) { files = store.Elem() })
		withField(files, "fcfg", reflect.Struct, func(field reflect.Value) {
			if config, ok := reflect.TypeAssert[*server.FileStoreConfig](field.Addr()); ok {
				config.CacheExpire = cacheTime
				count++
			}
		})
	}
	return count
}

// withField calls use with a private field of a struct, if it has one of that name and kind. It holds the struct's lock meanwhile.
func withField(owner reflect.Value, name string, kind reflect.Kind, use func(reflect.Value)) {
	owner = reflect.Indirect(owner)
	if owner.Kind() != reflect.Struct {
		return
	}
	mu, field := owner.FieldByName("mu"), owner.FieldByName(name)
	if !mu.IsValid() || mu.Type() != reflect.TypeFor[sync.RWMutex]() || field.Kind() != kind {
		return
	}
	lock := (*sync.RWMutex)(mu.Addr().UnsafePointer())
	lock.Lock()
	defer lock.Unlock()
	use(reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem())
}
