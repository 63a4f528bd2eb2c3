package auth

import (
	"crypto"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	_ "crypto/sha1" //nolint:gosec // XMPP requires SCRAM-SHA-1, which does not rest on collisions
	_ "crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/secure/precis"
)

const (
	// iterations is as many as lets a thousand devices log in within seconds on one core.
	iterations    = 10_000
	minIterations = 4096 // RFC 7677
	maxIterations = 10_000_000
	saltBytes     = 16
	hashScheme    = "scram"
)

// scramKeys are what RFC 5802 lets a server keep. They do not suffice to log in.
type scramKeys struct{ stored, server []byte }

// A scramHash checks a plain password and serves both kinds of SCRAM.
type scramHash struct {
	iterations   int
	salt         []byte
	sha1, sha256 scramKeys
}

// HashPassword returns a freshly salted hash, as the key password_hash takes it.
func HashPassword(password string) string {
	salt := make([]byte, saltBytes)
	rand.Read(salt)
	h := newSCRAMHash(password, salt)
	data := slices.Concat(h.salt, h.sha1.stored, h.sha1.server, h.sha256.stored, h.sha256.server)
	return fmt.Sprintf("%s.%d.%s", hashScheme, h.iterations, base64.RawURLEncoding.EncodeToString(data))
}

func newSCRAMHash(password string, salt []byte) *scramHash {
	h := &scramHash{iterations: iterations, salt: salt}
	h.sha1, h.sha256 = h.derive(crypto.SHA1, password), h.derive(crypto.SHA256, password)
	return h
}

func parseSCRAMHash(text string) (verifier, error) {
	parts := strings.Split(text, ".")
	if len(parts) != 3 || parts[0] != hashScheme {
		return nil, errNoHash
	}
	count, _ := strconv.Atoi(parts[1]) // zero is refused below
	data, err := base64.RawURLEncoding.DecodeString(parts[2])
	short, long := crypto.SHA1.Size(), crypto.SHA256.Size()
	if err != nil || len(data) != saltBytes+2*short+2*long || count < minIterations || count > maxIterations {
		return nil, errNoHash
	}
	take := func(n int) (part []byte) {
		part, data = data[:n:n], data[n:]
		return part
	}
	return &scramHash{count, take(saltBytes), scramKeys{take(short), take(short)}, scramKeys{take(long), take(long)}}, nil
}

func (h *scramHash) keys(kind crypto.Hash) scramKeys {
	if kind == crypto.SHA1 {
		return h.sha1
	}
	return h.sha256
}

func (h *scramHash) matches(password string) bool {
	return hmac.Equal(h.derive(crypto.SHA256, password).stored, h.sha256.stored)
}

func (h *scramHash) derive(kind crypto.Hash, password string) scramKeys {
	salted, err := pbkdf2.Key(kind.New, normalize(password), h.salt, h.iterations, kind.Size())
	if err != nil {
		panic(err) // only for a length that no hash has
	}
	stored := kind.New()
	stored.Write(sign(kind, salted, "Client Key"))
	return scramKeys{stored.Sum(nil), sign(kind, salted, "Server Key")}
}

// normalize makes the ways to type one accented password equal, as SCRAM clients do.
func normalize(password string) string {
	if normal, err := precis.OpaqueString.String(password); err == nil {
		return normal
	}
	return password
}

func sign(kind crypto.Hash, key []byte, text string) []byte {
	mac := hmac.New(kind.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// decoy returns a hash that no password matches, the same each time for one name.
func decoy(name string) *scramHash {
	noise := func(kind crypto.Hash) scramKeys {
		return scramKeys{sign(kind, secret, "stored "+name), sign(kind, secret, "server "+name)}
	}
	salt := sign(crypto.SHA256, secret, "salt "+name)[:saltBytes]
	return &scramHash{iterations, salt, noise(crypto.SHA1), noise(crypto.SHA256)}
}
