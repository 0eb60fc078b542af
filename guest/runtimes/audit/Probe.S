/*
 * The audit's probe for Java. Its class file is spelled out here, so that the build needs no JDK
 * and an image needs no compiler. The source would be:
 *
 *   public class Probe {
 *       public static void main(String[] args) {
 *           SecureRandom random = new SecureRandom();
 *           while (System.in.read() >= 0) {
 *               System.out.print("java-secure\t");
 *               System.out.print(random.nextLong());
 *               System.out.print("
 * end
 * ");
 *           }
 *       }
 *   }
 *
 * Chapter 4 of the Java Virtual Machine Specification has the format.
 */
    .macro u2 value
    .byte (\value) >> 8, (\value) & 255
    .endm
    .macro entry name, tag
    .set pool_count, pool_count + 1
    .set \name, pool_count
    .byte \tag
    .endm
    .macro utf8 name, text
    entry \name, 1
    u2 (2f - 1f)
1:  .ascii "\text"
2:
    .endm
    .macro named name, tag, text
    utf8 \name\()_text, "\text"
    entry \name, \tag
    u2 \name\()_text
    .endm
    .macro member name, tag, class, text, type
    utf8 \name\()_text, "\text"
    utf8 \name\()_type, "\type"
    entry \name\()_pair, 12
    u2 \name\()_text
    u2 \name\()_type
    entry \name, \tag
    u2 \class
    u2 \name\()_pair
    .endm
    .macro op code, operand
    .byte \code
    u2 \operand
    .endm

    .set CLASS, 7; .set STRING, 8; .set FIELD, 9; .set METHOD, 10
    .set LDC_W, 0x13; .set ALOAD_0, 0x2a; .set ASTORE_0, 0x4b; .set DUP, 0x59; .set IFGE, 0x9c
    .set GOTO, 0xa7; .set RETURN, 0xb1; .set GETSTATIC, 0xb2; .set INVOKEVIRTUAL, 0xb6
    .set INVOKESPECIAL, 0xb7; .set NEW, 0xbb
    .set pool_count, 0

    .byte 0xca, 0xfe, 0xba, 0xbe
    u2 0
    u2 49 /* the last version that needs no stack maps */
    u2 (pool_total + 1)
    named c_probe, CLASS, "Probe"
    named c_object, CLASS, "java/lang/Object"
    named c_system, CLASS, "java/lang/System"
    named c_input, CLASS, "java/io/InputStream"
    named c_print, CLASS, "java/io/PrintStream"
    named c_random, CLASS, "java/security/SecureRandom"
    named s_key, STRING, "java-secure\t"
    named s_end, STRING, "\nend\n"
    member f_in, FIELD, c_system, "in", "Ljava/io/InputStream;"
    member f_out, FIELD, c_system, "out", "Ljava/io/PrintStream;"
    member m_init, METHOD, c_random, "<init>", "()V"
    member m_next, METHOD, c_random, "nextLong", "()J"
    member m_read, METHOD, c_input, "read", "()I"
    member m_print_string, METHOD, c_print, "print", "(Ljava/lang/String;)V"
    member m_print_long, METHOD, c_print, "print", "(J)V"
    utf8 u_main, "main"
    utf8 u_main_type, "([Ljava/lang/String;)V"
    utf8 u_code, "Code"
    .set pool_total, pool_count

    u2 0x21 /* public */
    u2 c_probe
    u2 c_object
    u2 0 /* interfaces */
    u2 0 /* fields */
    u2 1 /* methods */

    u2 0x09 /* public static */
    u2 u_main
    u2 u_main_type
    u2 1 /* attributes */
    u2 u_code
    u2 0
    u2 (attribute_end - attribute)
attribute:
    u2 3 /* stack */
    u2 1 /* locals */
    u2 0
    u2 (code_end - code)
code:
    op NEW, c_random
    .byte DUP
    op INVOKESPECIAL, m_init
    .byte ASTORE_0
again:
    op GETSTATIC, f_in
    op INVOKEVIRTUAL, m_read
    op IFGE, 4
    .byte RETURN
    op GETSTATIC, f_out
    op LDC_W, s_key
    op INVOKEVIRTUAL, m_print_string
    op GETSTATIC, f_out
    .byte ALOAD_0
    op INVOKEVIRTUAL, m_next
    op INVOKEVIRTUAL, m_print_long
    op GETSTATIC, f_out
    op LDC_W, s_end
    op INVOKEVIRTUAL, m_print_string
back:
    op GOTO, (0x10000 + again - back)
code_end:
    u2 0 /* exception handlers */
    u2 0 /* attributes of the code */
attribute_end:
    u2 0 /* attributes of the class */
