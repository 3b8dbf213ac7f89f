package redis

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
)

// Class says how much a command can do.
type Class int

// The classes. One that Weir does not know is Restricted.
const (
	// Restricted is for scripts and administration, which a rule has to name.
	Restricted Class = iota
	// Session only sets the connection up, and touches no data.
	Session
	Reads
	Writes
	// Unsupported would leave the protocol, or silence the server.
	Unsupported
)

// Command is what one command does.
type Command struct {
	// Name is in upper case, and has the subcommand too: "CONFIG GET".
	Name  string
	Class Class
	// Keys has the channels too. Opaque says that it can reach others.
	Keys             []string
	Opaque, ReadOnly bool
}

// A finder picks the keys out of the arguments after a command's name.
type finder func(args [][]byte) (keys [][]byte, complete bool)

// span finds every step-th argument from first on, up to count of them, or for a count below one all but so many.
func span(first, count, step int) finder {
	return func(args [][]byte) (keys [][]byte, _ bool) {
		end := len(args) + count
		if count > 0 {
			end = min(len(args), first+count)
		}
		for i := first; i < end; i += step {
			keys = append(keys, args[i])
		}
		return keys, true
	}
}

// counted finds those after the argument that gives their number, and the first own.
func counted(own, at int) finder {
	return func(args [][]byte) ([][]byte, bool) {
		if at >= len(args) {
			return nil, false
		}
		n, err := strconv.Atoi(string(args[at]))
		if err != nil || n < 0 || n >= len(args)-at {
			return nil, false
		}
		return slices.Concat(args[:own], args[at+1:at+1+n]), true
	}
}

func is(word string) func([]byte) bool {
	return func(arg []byte) bool { return bytes.EqualFold(arg, []byte(word)) }
}

// streams finds the first half of what follows STREAMS. A group may have that name too.
func streams(first int) finder {
	return func(args [][]byte) ([][]byte, bool) {
		args = args[min(first, len(args)):]
		at := slices.IndexFunc(args, is("STREAMS"))
		if at < 0 || slices.ContainsFunc(args[at+1:], is("STREAMS")) {
			return nil, false
		}
		return args[at+1:][:(len(args)-at-1)/2], true
	}
}

// unless finds the first, which is the only one unless an option names more.
func unless(options ...string) finder {
	return func(args [][]byte) ([][]byte, bool) {
		keys, _ := first(args)
		return keys, !slices.ContainsFunc(options, func(option string) bool { return slices.ContainsFunc(args, is(option)) })
	}
}

func none([][]byte) ([][]byte, bool)   { return nil, true }
func anyKey([][]byte) ([][]byte, bool) { return nil, false }

var first, two, all = span(0, 1, 1), span(0, 2, 1), span(0, 0, 1)

type entry struct {
	class Class
	keys  finder
}

// table has a subcommand after its command and a bar.
var table = func() map[string]entry {
	t := map[string]entry{}
	add := func(class Class, keys finder, names string) {
		for name := range strings.FieldsSeq(names) {
			t[name] = entry{class, keys}
		}
	}
	add(Session, none, `AUTH HELLO PING ECHO QUIT RESET MULTI EXEC DISCARD UNWATCH UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE READONLY READWRITE
		ASKING COMMAND CLIENT|SETNAME CLIENT|GETNAME CLIENT|SETINFO CLIENT|ID CLIENT|CAPA CLIENT|MAINT_NOTIFICATIONS`)
	add(Unsupported, none, `SYNC PSYNC REPLCONF CLIENT|REPLY SCRIPT|DEBUG`)

	add(Reads, none, `SELECT INFO TIME DBSIZE KEYS SCAN RANDOMKEY WAIT WAITAOF CLIENT|INFO CLIENT|TRACKING CLIENT|CACHING PUBSUB|CHANNELS PUBSUB|NUMPAT
		PUBSUB|NUMSUB CLUSTER|SLOTS CLUSTER|SHARDS CLUSTER|NODES CLUSTER|INFO CLUSTER|KEYSLOT ACL|WHOAMI`)
	add(Reads, first, `GET GETRANGE SUBSTR STRLEN GETBIT BITCOUNT BITPOS BITFIELD_RO TYPE TTL PTTL EXPIRETIME PEXPIRETIME DUMP
		HGET HMGET HGETALL HKEYS HVALS HLEN HEXISTS HSTRLEN HSCAN HRANDFIELD HTTL HPTTL HEXPIRETIME HPEXPIRETIME
		LINDEX LLEN LRANGE LPOS SCARD SISMEMBER SMISMEMBER SMEMBERS SRANDMEMBER SSCAN
		ZCARD ZCOUNT ZLEXCOUNT ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANK ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCORE ZMSCORE ZSCAN ZRANDMEMBER
		XLEN XRANGE XREVRANGE XPENDING XINFO|STREAM XINFO|GROUPS XINFO|CONSUMERS GEODIST GEOHASH GEOPOS GEOSEARCH GEORADIUS_RO GEORADIUSBYMEMBER_RO
		OBJECT|ENCODING OBJECT|FREQ OBJECT|IDLETIME OBJECT|REFCOUNT MEMORY|USAGE JSON.GET JSON.TYPE JSON.OBJKEYS JSON.ARRLEN`)
	add(Reads, all, `MGET EXISTS TOUCH WATCH SDIFF SINTER SUNION PFCOUNT SUBSCRIBE SSUBSCRIBE`)
	add(Reads, two, `LCS`)
	add(Reads, counted(0, 0), `SINTERCARD ZDIFF ZINTER ZUNION ZINTERCARD`)
	add(Reads, streams(0), `XREAD`)
	add(Reads, unless("BY", "GET"), `SORT_RO`)
	add(Reads, anyKey, `PSUBSCRIBE`)

	add(Writes, first, `SET SETNX SETEX PSETEX SETRANGE SETBIT BITFIELD GETSET GETDEL GETEX APPEND INCR INCRBY INCRBYFLOAT DECR DECRBY
		EXPIRE PEXPIRE EXPIREAT PEXPIREAT PERSIST MOVE HSET HSETNX HMSET HDEL HINCRBY HINCRBYFLOAT HEXPIRE HPEXPIRE HEXPIREAT HPEXPIREAT HPERSIST
		HGETDEL HGETEX HSETEX LPUSH LPUSHX RPUSH RPUSHX LPOP RPOP LINSERT LREM LSET LTRIM SADD SREM SPOP
		ZADD ZINCRBY ZREM ZPOPMIN ZPOPMAX ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE XADD XDEL XTRIM XACK XCLAIM XAUTOCLAIM XSETID
		XGROUP|CREATE XGROUP|DESTROY XGROUP|SETID XGROUP|CREATECONSUMER XGROUP|DELCONSUMER GEOADD PFADD PUBLISH SPUBLISH JSON.SET JSON.DEL JSON.MERGE`)
	add(Writes, all, `DEL UNLINK SDIFFSTORE SINTERSTORE SUNIONSTORE PFMERGE`)
	add(Writes, two, `RENAME RENAMENX COPY SMOVE LMOVE BLMOVE RPOPLPUSH BRPOPLPUSH ZRANGESTORE GEOSEARCHSTORE`)
	add(Writes, span(0, 0, 2), `MSET MSETNX`)
	add(Writes, span(1, 0, 1), `BITOP`)
	add(Writes, span(0, -1, 1), `BLPOP BRPOP BZPOPMIN BZPOPMAX`)
	add(Writes, counted(0, 0), `LMPOP ZMPOP`)
	add(Writes, counted(0, 1), `BLMPOP BZMPOP`)
	add(Writes, counted(1, 1), `ZDIFFSTORE ZINTERSTORE ZUNIONSTORE`)
	add(Writes, streams(3), `XREADGROUP`)
	add(Writes, unless("BY", "GET", "STORE"), `SORT`)
	add(Writes, unless("STORE", "STOREDIST"), `GEORADIUS GEORADIUSBYMEMBER`)
	return t
}()

var (
	containers = strings.Fields("ACL CLIENT CLUSTER CONFIG FUNCTION LATENCY MEMORY MODULE OBJECT PUBSUB SCRIPT SLOWLOG XGROUP XINFO")
	// restrictedReads pass read_only once a rule names them.
	restrictedReads = []string{"EVAL_RO", "EVALSHA_RO", "FCALL_RO", "CONFIG GET", "CLIENT LIST", "SLOWLOG GET", "MEMORY STATS", "MONITOR"}
)

// maxName is longer than any command's name.
const maxName = 40

// upper folds only ASCII, as the server does.
func upper(word []byte) string {
	return strings.Map(func(c rune) rune {
		switch {
		case c <= ' ' || c > '~' || c == '|':
			return '?'
		case 'a' <= c && c <= 'z':
			return c - 'a' + 'A'
		}
		return c
	}, string(word[:min(len(word), maxName)]))
}

// Describe takes at least one word.
func Describe(words [][]byte) Command {
	c, args := Command{Name: upper(words[0])}, words[1:]
	if slices.Contains(containers, c.Name) && len(args) > 0 {
		c.Name, args = c.Name+" "+upper(args[0]), args[1:]
	}
	e, known := table[strings.Replace(c.Name, " ", "|", 1)]
	if !known {
		e.keys = anyKey
	}
	keys, complete := e.keys(args)
	for _, key := range keys {
		c.Keys = append(c.Keys, string(key))
	}
	c.Class, c.Opaque, c.ReadOnly = e.class, !complete, e.class == Reads || e.class == Session || slices.Contains(restrictedReads, c.Name)
	return c
}

// Text is the command for a log: its name and its first keys, and no value.
func (c Command) Text() string {
	const maxKeys, maxKey = 16, 1024
	words := []string{c.Name}
	for _, key := range c.Keys[:min(len(c.Keys), maxKeys)] {
		if len(key) > maxKey {
			key = "?" // not its start, in which a secret could be cut past recognition
		}
		words = append(words, key)
	}
	if len(c.Keys) > maxKeys {
		words = append(words, "…")
	}
	return strings.Join(words, " ")
}
