-- SPDX-License-Identifier: BSD-2-Clause
-- A Wireshark dissector for via's frames, raw and over UDP, and its streams and tunnels over TCP.
-- docs/protocol.md has the formats.
--
--     tshark -X lua_script:via.lua -r capture.pcap

local via = Proto("via", "via transport")
local VERSION = 4
local types = {
	[0x56] = "short", [0x80] = "open", [0x81] = "long", [0x82] = "cookie",
	[0x83] = "redirect", [0x84] = "refuse", [0x85] = "datagram", [0xff] = "control",
}
local channels = { [0] = "reply", [1] = "request", [2] = "data" }
local f = {
	to_port = ProtoField.uint16("via.to_port", "Destination port"),
	from_port = ProtoField.uint16("via.from_port", "Source port"),
	type = ProtoField.uint8("via.type", "Type", base.HEX, types),
	version = ProtoField.uint8("via.version", "Version"),
	detail = ProtoField.uint16("via.detail", "Frame size, port or refusal"),
	key = ProtoField.uint32("via.key", "Receiver's circuit id"),
	number = ProtoField.uint32("via.number", "Number"),
	verification = ProtoField.uint32("via.verification", "Verification tag", base.HEX),
	crc = ProtoField.uint32("via.crc", "CRC32C", base.HEX),
	from_nonce = ProtoField.uint64("via.from_nonce", "Sender's nonce", base.HEX),
	to_nonce = ProtoField.uint64("via.to_nonce", "Receiver's nonce, or proof of its ticket", base.HEX),
	queue = ProtoField.uint32("via.queue", "Context"),
	listens = ProtoField.bool("via.listens", "Takes streams", 8, nil, 1),
	translated = ProtoField.bool("via.translated", "Through NAT", 8, nil, 2),
	greeting = ProtoField.bytes("via.greeting", "Greeting"),
	channel = ProtoField.uint8("via.channel", "Data on channel", base.DEC, channels),
	length = ProtoField.uint16("via.length", "Length"),
	offset = ProtoField.uint32("via.offset", "Offset"),
	ask = ProtoField.uint32("via.ask", "Ask"),
	largest = ProtoField.uint32("via.largest", "Status up to number"),
	grant = ProtoField.uint16("via.grant", "Grant, KiB"),
	taken = ProtoField.uint32("via.taken", "Taken"),
	marks = ProtoField.uint16("via.marks", "Frames marked as congested"),
	senders = ProtoField.uint8("via.senders", "Senders"),
	reading = ProtoField.bool("via.reading", "Still reads a stream", 8, nil, 4),
	dial_me = ProtoField.bool("via.dial_me", "Asks to be dialled", 8, nil, 8),
	held = ProtoField.bytes("via.held", "Held range"),
	farewell = ProtoField.none("via.farewell", "Farewell"),
	hello = ProtoField.none("via.hello", "Hello"),
	bind = ProtoField.none("via.bind", "Bind"),
	further = ProtoField.bool("via.further", "A further stream"),
	cards = ProtoField.uint8("via.cards", "Further cards"),
	drops = ProtoField.uint32("via.drops", "Datagrams that the socket has dropped"),
	salt = ProtoField.uint64("via.salt", "Salt", base.HEX),
	proof = ProtoField.uint64("via.proof", "Proof of the job key", base.HEX),
	block = ProtoField.uint8("via.block", "Block on channel", base.DEC, channels),
	asks = ProtoField.bool("via.block.asks", "Asks for a status", 8, nil, 1),
	lent = ProtoField.bool("via.block.lent", "From the application's memory", 8, nil, 2),
	block_length = ProtoField.uint32("via.block.length", "Length"),
	block_offset = ProtoField.uint64("via.block.offset", "Offset"),
	tag = ProtoField.bytes("via.block.tag", "Tag"),
	opaque = ProtoField.bytes("via.opaque", "Encrypted, or not understood"),
}
via.fields = f

-- Each returns the size of its chunk and a word for the summary, or nothing if it does not fit.
local function data_chunk(b, tree)
	if b:len() < 7 or 7 + b(1, 2):le_uint() > b:len() then return end
	local item = tree:add(f.channel, b(0, 1))
	item:add_le(f.length, b(1, 2))
	item:add_le(f.offset, b(3, 4))
	return 7 + b(1, 2):le_uint(), channels[b(0, 1):uint()] .. "(" .. b(1, 2):le_uint() .. ")"
end

local function status_chunk(b, tree)
	if b:len() < 29 or 29 + 9 * b(2, 1):uint() > b:len() then return end
	local item = tree:add_le(f.largest, b(6, 4))
	item:add(f.reading, b(1, 1))
	item:add(f.dial_me, b(1, 1))
	item:add_le(f.grant, b(4, 2))
	for channel = 0, 2 do
		item:add_le(f.taken, b(14 + 4 * channel, 4)):append_text(" on " .. channels[channel])
	end
	item:add_le(f.marks, b(26, 2))
	item:add(f.senders, b(28, 1))
	for range = 0, b(2, 1):uint() - 1 do item:add(f.held, b(29 + 9 * range, 9)) end
	return 29 + 9 * b(2, 1):uint(), "status"
end

local function ask_chunk(b, tree)
	if b:len() < 5 then return end
	tree:add_le(f.ask, b(1, 4))
	return 5, "ask"
end

local function farewell_chunk(b, tree)
	tree:add(f.farewell, b(0, 1))
	return 1, "farewell"
end

local chunks = {
	[0] = data_chunk, data_chunk, data_chunk,
	[0x10] = ask_chunk, [0x11] = status_chunk, [0x12] = farewell_chunk,
}

local function frame(b, info, tree)
	local kind, at, readable = b(0, 1):uint(), b:len(), true

	info.cols.protocol = "via"
	info.cols.info = types[kind] or "unknown"
	tree:add(f.type, b(0, 1))
	if kind == 0x56 and b:len() >= 16 then
		tree:add_le(f.key, b(1, 3))
		tree:add_le(f.number, b(4, 4))
		tree:add_le(f.verification, b(8, 4))
		tree:add_le(f.crc, b(12, 4))
		at = 16
	elseif kind ~= 0xff and types[kind] and b:len() >= 64 then
		tree:add(f.version, b(1, 1))
		tree:add_le(f.detail, b(2, 2))
		tree:add_le(f.crc, b(4, 4))
		tree:add_le(f.from_nonce, b(8, 8))
		tree:add_le(f.to_nonce, b(16, 8))
		tree:add_le(f.queue, b(24, 4))
		tree:add(f.listens, b(31, 1))
		tree:add(f.translated, b(31, 1))
		tree:add_le(f.key, b(36, 4))
		tree:add_le(f.number, b(40, 4))
		at = math.min(64 + b(29, 1):uint(), b:len())
		if at > 64 then tree:add(f.greeting, b(64, at - 64)) end
		readable = b(28, 1):uint() == 0 and kind ~= 0x85
	end
	while readable and at < b:len() do
		local reader, size, word = chunks[b(at, 1):uint()], nil, nil

		if reader then size, word = reader(b(at):tvb(), tree) end
		if not size then break end
		info.cols.info:append(" " .. word)
		at = at + size
	end
	if at < b:len() then tree:add(f.opaque, b(at)) end
end

-- A raw frame has a link header in place of the IP and UDP headers.
local raw = Proto("via_raw", "via over Ethernet")

function raw.dissector(b, info, tree)
	if b:len() <= 28 or b(8, 2):uint() == 0 then return 0 end
	local item = tree:add(via, b())
	item:add(f.to_port, b(0, 2))
	item:add(f.from_port, b(2, 2))
	frame(b(28, math.min(b(8, 2):uint(), b:len() - 28)):tvb(), info, item)
end

function via.dissector(b, info, tree)
	if b:len() > 0 then frame(b, info, tree:add(via, b())) end
end

-- via has no fixed port, so a conversation is known by its first, long header.
via:register_heuristic("udp", function(b, info, tree)
	if b:len() < 64 or b(0, 1):uint() == 0x56 or not types[b(0, 1):uint()] or b(1, 1):uint() ~= VERSION or
		b(30, 1):uint() > 1 or b(31, 1):uint() > 3 then
		return false
	end
	info.conversation = via
	via.dissector(b, info, tree)
	return true
end)

local stream = Proto("via_stream", "via over TCP")
local tcp_stream = Field.new("tcp.stream")
local HELLO_SIZE, BLOCK_SIZE, TAG_SIZE, BLOCK_MAX = 16, 16, 16, 0x100000
local BIND_SIZE = 93
local notes = { [0x10] = "frame", [0x11] = "bind", [0x12] = "ping", [0x13] = "pong" }
local keyed = {} -- by connection: only the bind tells whether data has a tag

function stream.init() keyed = {} end

local function is_hello(b)
	return b:len() >= HELLO_SIZE and b(0, 3):string() == "via"
end

-- Each returns its size, which may be more than is here, and a word for the summary.
local function hello(b, tree)
	local item = tree:add(f.hello, b(0, HELLO_SIZE))
	item:add(f.version, b(3, 1))
	item:add_le(f.from_port, b(4, 2))
	item:add_le(f.to_port, b(6, 2))
	return HELLO_SIZE, "hello"
end

local function bind(b, tree)
	local item = tree:add(f.bind, b())
	item:add_le(f.key, b(0, 4))
	item:add_le(f.from_nonce, b(8, 8))
	item:add_le(f.to_nonce, b(16, 8))
	item:add_le(f.salt, b(24, 8))
	item:add_le(f.proof, b(32, 8))
	item:add(f.further, b(40, 1))
	item:add(f.cards, b(41, 1))
	keyed[tcp_stream().value] = b(32, 8):le_uint64() ~= UInt64(0)
end

local function note(b, tree, info)
	local kind, length = notes[b(0, 1):uint()], b(4, 4):le_uint()

	if BLOCK_SIZE + length > b:len() then return BLOCK_SIZE + length end
	if kind == "frame" and length > 0 then
		frame(b(BLOCK_SIZE, length):tvb(), info, tree)
	elseif kind == "bind" and length == BIND_SIZE then
		bind(b(BLOCK_SIZE, length):tvb(), tree)
	elseif kind == "pong" and length == 4 then
		tree:add_le(f.drops, b(BLOCK_SIZE, length))
	elseif length > 0 then
		tree:add(f.opaque, b(BLOCK_SIZE, length))
	end
	return BLOCK_SIZE + length, kind
end

local function block(b, tree, info)
	if b:len() < BLOCK_SIZE then return BLOCK_SIZE end
	local channel, length = channels[b(0, 1):uint()], b(4, 4):le_uint()
	if notes[b(0, 1):uint()] and length <= BLOCK_MAX then return note(b, tree, info) end
	local tag_size = keyed[tcp_stream().value] and TAG_SIZE or 0
	local size = BLOCK_SIZE + tag_size + length

	if not channel or length == 0 or length > BLOCK_MAX then
		tree:add(f.opaque, b())
		return b:len(), "unknown"
	end
	if size > b:len() then return size end
	local item = tree:add(f.block, b(0, 1))
	item:add(f.asks, b(1, 1))
	item:add(f.lent, b(1, 1))
	item:add_le(f.block_length, b(4, 4))
	item:add_le(f.block_offset, b(8, 8))
	if tag_size > 0 then item:add(f.tag, b(BLOCK_SIZE, tag_size)) end
	return size, channel .. "(" .. length .. ")"
end

function stream.dissector(b, info, tree)
	local item, at = tree:add(via, b()), 0

	info.cols.protocol = "via"
	info.cols.info = "stream"
	while at < b:len() do
		local rest = b(at):tvb()
		local size, word = (is_hello(rest) and hello or block)(rest, item, info)

		if not word then
			info.desegment_offset = at
			info.desegment_len = rest:len() < BLOCK_SIZE and DESEGMENT_ONE_MORE_SEGMENT or
				size - rest:len()
			break
		end
		info.cols.info:append(" " .. word)
		at = at + size
	end
	return b:len()
end

stream:register_heuristic("tcp", function(b, info, tree)
	if not is_hello(b) or b(3, 1):uint() ~= VERSION then return false end
	info.conversation = stream
	stream.dissector(b, info, tree)
	return true
end)

DissectorTable.get("ethertype"):add(0x88b5, raw)
DissectorTable.get("udp.port"):add_for_decode_as(via)
