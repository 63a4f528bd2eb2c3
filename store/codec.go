package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"bridge/internal/binenc"
)

const checksumBytes = 4

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A record starts with a checksum of its key and the rest of itself, so that
// one that turns up under the wrong key counts as damaged too.
func checksum(record, key []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, record[checksumBytes:])
}

func reserveChecksum(b []byte) []byte { return append(b, 0, 0, 0, 0) }

func seal(record, key []byte) { binary.BigEndian.PutUint32(record, checksum(record, key)) }

// unseal checks a record and returns a reader of its content.
func unseal(record, key []byte) (binenc.Reader, error) {
	if len(record) < checksumBytes || binary.BigEndian.Uint32(record) != checksum(record, key) {
		return binenc.Reader{}, fmt.Errorf("%w (wrong checksum)", errDamaged)
	}
	return *binenc.NewReader(record[checksumBytes:]), nil
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

var errMalformed = fmt.Errorf("%w (malformed)", errDamaged)

// damage returns errMalformed if a field has not fitted.
func damage(r *binenc.Reader) error {
	if r.Err() != nil {
		return errMalformed
	}
	return nil
}

func readUint32(r *binenc.Reader) uint32 {
	var b [4]byte
	copy(b[:], r.Take(4))
	return binary.BigEndian.Uint32(b[:])
}
