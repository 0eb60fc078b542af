import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Draws as drawing.py describes. Each argument is `busy`, `seeded` for a SHA1PRNG with a deliberate
 * seed, or the name of one more algorithm of SecureRandom.
 */
public class Draw {
  static final Map<String, String> begun = new ConcurrentSkipListMap<>();
  static final Map<String, String> seen = new ConcurrentSkipListMap<>();

  static String generation() throws Exception {
    return Arrays.toString(Files.readAllBytes(Paths.get("/run/ramet/generation")));
  }

  static Object drawWithoutPause(String name, Callable<Object> draw) throws Exception {
    for (; ; ) {
      String now = generation();
      if (!now.equals(seen.get(name))) {
        begun.put(name, name + "\t" + draw.call() + "\n" + name + " next\t" + draw.call());
        seen.put(name, now);
      }
      for (int i = 0; i < 200; i++) draw.call();
    }
  }

  static Object inNewThread(Callable<Object> draw) throws Exception {
    FutureTask<Object> task = new FutureTask<>(draw);
    new Thread(task).start();
    return task.get();
  }

  static Object shuffled() {
    List<Integer> list = new ArrayList<>();
    for (int i = 0; i < 16; i++) list.add(i);
    Collections.shuffle(list);
    return list;
  }

  public static void main(String[] args) throws Exception {
    Map<String, Callable<Object>> sources = new LinkedHashMap<>();
    boolean busy = Arrays.asList(args).contains("busy");
    sources.put("SecureRandom", new SecureRandom()::nextLong);
    sources.put("Math.random", Math::random);
    for (String arg : args) {
      if (arg.equals("seeded")) {
        SecureRandom seeded = SecureRandom.getInstance("SHA1PRNG");
        seeded.setSeed(42);
        sources.put("seeded SHA1PRNG", seeded::nextLong);
      } else if (!arg.equals("busy")) {
        sources.put(arg, SecureRandom.getInstance(arg)::nextLong);
        if (!busy) sources.put("a new " + arg, () -> SecureRandom.getInstance(arg).nextLong());
      }
    }

    ExecutorService pool = Executors.newFixedThreadPool(busy ? sources.size() : 1);
    if (busy) {
      sources.forEach((name, draw) -> pool.submit(() -> drawWithoutPause(name, draw)));
    } else {
      Callable<Object> local = () -> ThreadLocalRandom.current().nextLong();
      sources.put("a new SecureRandom", () -> new SecureRandom().nextLong());
      sources.put("randomUUID", UUID::randomUUID);
      sources.put("StrictMath.random", StrictMath::random);
      sources.put("shuffle", Draw::shuffled);
      sources.put("ThreadLocalRandom", local);
      sources.put("ThreadLocalRandom in a pool", () -> pool.submit(local).get());
      sources.put("ThreadLocalRandom in a new thread", () -> inNewThread(local));
      sources.put("seeded Random", new Random(42)::nextLong);
    }

    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    while (input.readLine() != null) {
      for (String name : sources.keySet()) {
        while (busy && !generation().equals(seen.get(name))) Thread.sleep(20);
        System.out.println(busy ? begun.get(name) : name + "\t" + sources.get(name).call());
      }
      System.gc();
      System.out.println("end");
    }
  }
}
