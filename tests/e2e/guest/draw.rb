# Draws as drawing.py asks. The arguments are `busy`, `srand`, or `seeded` and a seed.
$stdout.sync = true
mode, seed = ARGV
generation = -> { File.binread("/run/ramet/generation") }
draw = -> { { "rand" => rand, "shuffle" => (1..20).to_a.shuffle, "bytes" => Random.bytes(16).dump } }
first = nil

srand if mode == "srand"
srand(Integer(seed)) if mode == "seeded"
if mode == "busy"
  Thread.new do
    loop do
      now = generation.call
      first = [now, draw.call] unless first&.first == now
      Random.bytes(100_000)
    end
  end
end

$stdin.each_line do
  sleep 0.01 while mode == "busy" && first&.first != generation.call
  (first ? first.last : draw.call).each { |source, value| puts "#{"seeded " if seed}#{source}\t#{value}" }
  puts "end"
end
