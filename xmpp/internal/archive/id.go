package archive

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"sync"

	"bridge/core"
	"bridge/xmpp/internal/stanza"
)

const (
	keyTable = "xmpp/keys"
	keyName  = "archive-ids"
	keyBytes = 32
)

// ids turn the core's message ids, which count up, into ones that cannot be guessed, and back. Each is
// one block of AES, of the message's id and a digest of the account. So paging needs no index.
type ids struct {
	cipher func() cipher.Block // it makes and stores the key on first use
}

func newIDs(b *core.Broker) ids {
	return ids{sync.OnceValue(func() cipher.Block {
		keys := b.Table(keyTable)
		key, _ := keys.Get(keyName)
		if len(key) != keyBytes {
			key = make([]byte, keyBytes)
			rand.Read(key)
			keys.Put(keyName, key)
		}
		block, _ := aes.NewCipher(key) // only the key's length could be wrong
		return block
	})}
}

func plainBlock(account stanza.JID, id uint64) []byte {
	digest := sha256.Sum256([]byte(account.Local))
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, aes.BlockSize), id), digest[:aes.BlockSize-8]...)
}

func (c ids) encode(account stanza.JID, id uint64) string {
	block := plainBlock(account, id)
	c.cipher().Encrypt(block, block)
	return base64.RawURLEncoding.EncodeToString(block)
}

// decode reports false for text that encode has not returned for this account.
func (c ids) decode(account stanza.JID, text string) (id uint64, ok bool) {
	block, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(block) != aes.BlockSize {
		return 0, false
	}
	c.cipher().Decrypt(block, block)
	id = binary.BigEndian.Uint64(block)
	return id, bytes.Equal(block, plainBlock(account, id))
}
